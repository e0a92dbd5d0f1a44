"""Failures that are told to the user as a message, with no traceback."""

import errno

from vocoderlib.utils.redaction import redacted


class VocoderError(Exception):
    """A failure that trying again will not mend."""

    exit_status = 1

    def __init__(self, message: str = "") -> None:
        super().__init__(redacted(message))


class ConfigError(VocoderError):
    exit_status = 2


class DataError(VocoderError):
    pass


class CorpusChangedError(DataError):
    """The data is not what this work folder knows, and nothing was changed."""


class CorpusFailedError(DataError):
    """Too little of a corpus is left. The findings that tell why have been written."""


class DamagedRecordError(DataError):
    pass


class StoreDamagedError(DataError):
    """Part of the store failed its checksum. It has been set aside, to be decoded again."""


class DivergedError(VocoderError):
    pass


class HeldBackError(VocoderError):
    """A work directory's first model did not pass the promotion gate, so there is none to ship."""


class BusyError(VocoderError):
    """Another run holds the work folder."""


class StoppedError(VocoderError):
    """Training was told to stop, and did."""


class TransientError(VocoderError):
    """A fault that may pass, and so is worth a retry."""


class KilledForMemoryError(TransientError):
    """Another job may have taken the memory, or been the one that the kernel killed."""


def missing_extra(purpose: str, extra: str) -> str:
    return f"{purpose} needs the '{extra}' extra: run pip install '.[{extra}]' in the vocoderlib checkout"


OUT_OF_MEMORY = (
    "Training ran out of memory. Halve `training.batch_size` and double `training.accumulate`, which keeps the "
    "update the same, or lower `model.segment_samples`. On a GPU, `training.cuda_graph: false` saves a little. "
    "Then run it again to resume."
)
_LASTING = {
    errno.ENOSPC: "Free some space",
    errno.EDQUOT: "Free some of your quota",
    errno.EFBIG: "Lift the limit on file size",
    errno.EROFS: "Make it writable",
    errno.EACCES: "Check its permissions",
    errno.EPERM: "Check its permissions",
    errno.ENOTDIR: "Check the path",
    errno.EISDIR: "Check the path",
    errno.EEXIST: "Check the path",
    errno.ENAMETOOLONG: "Shorten the path",
    errno.EPROTONOSUPPORT: "Check the address, or install the package for it (for s3://, the 's3' extra)",
}


def explained(error: BaseException) -> VocoderError | None:
    """The error as the user should hear of it; None for what can only be a bug."""
    if isinstance(error, VocoderError):
        return error
    if isinstance(error, OSError):
        cause = ": ".join(str(part) for part in (error.filename, error.strerror or error) if part)
        if error.errno in _LASTING:
            return VocoderError(f"{cause}. {_LASTING[error.errno]}, and run it again. Nothing saved before is harmed.")
        return TransientError(f"{cause}. Check that storage, and the way to it.")
    return None
