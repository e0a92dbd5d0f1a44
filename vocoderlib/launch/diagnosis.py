"""Whether the exception that ended a rank is worth a retry, and what to tell the user of it."""

import re
import traceback
from collections.abc import Collection

from vocoderlib.errors import OUT_OF_MEMORY, TransientError, VocoderError, explained

_NO_MEMORY = r"out of memory|(can't|Cannot) allocate memory|bad_alloc|ALLOC(ATION)?_FAILED"
_UNUSABLE_GPU = (
    r"no kernel image is available|driver on your system is too old|driver version is insufficient"
    r"|Found no NVIDIA driver|not compatible with devices with SM|compiled with an unsupported toolchain"
    r"|forward compatibility was attempted"
)
# A fault of the device or of a peer comes up in whichever code runs next, the user's too.
_DEVICE_FAULT = r"CUDA (driver )?error|CUBLAS_STATUS|CUDNN_STATUS|NCCL|[Gg]loo"
_LONGEST_TEXT = 500


def diagnosed(error: BaseException, users_modules: Collection[str]) -> VocoderError:
    """`users_modules` hold the generator, losses or other plug-ins that the config names."""
    cause: BaseException | None = error
    while cause:  # clearing up after a failed recording may fail in turn
        if isinstance(cause, MemoryError) or re.search(_NO_MEMORY, str(cause)):
            return VocoderError(OUT_OF_MEMORY)
        if re.search(_UNUSABLE_GPU, str(cause)):
            said = str(cause).strip().splitlines()[0][:_LONGEST_TEXT].rstrip(".")
            return VocoderError(
                f"This build of torch cannot use the GPU: {said}. Install one that suits the GPU and its driver "
                "(see pytorch.org), update the driver, or set `training.accelerator: cpu`."
            )
        cause = cause.__context__
    if known := explained(error):
        return known
    text = f"{type(error).__name__}: {str(error)[:_LONGEST_TEXT]}"
    place = _last_place_in(users_modules, error)
    if place and not re.search(_DEVICE_FAULT, text):
        return VocoderError(f"{place}: {text.rstrip('.')}. Mend that code, and run it again.")
    return TransientError(text)


def _last_place_in(modules: Collection[str], error: BaseException) -> str | None:
    places = [
        f"{frame.f_code.co_filename}:{line}, in {frame.f_code.co_name}"
        for frame, line in traceback.walk_tb(error.__traceback__)
        if frame.f_globals.get("__name__") in modules
    ]
    return places[-1] if places else None
