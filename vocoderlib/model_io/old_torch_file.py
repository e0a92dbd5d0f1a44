"""The format of torch before 1.6, in which the official HiFi-GAN weights are published.

Recent torch reads it only with a pickle that can run code. Here a file can name nothing but mappings and tensors.
"""

import io
import pickle
from collections import Counter, OrderedDict
from typing import Any

import torch
from torch import Tensor

MAGIC = pickle.dumps(0x1950A86A20F9469CFC6C, 2)
_MAPPINGS = {"OrderedDict": OrderedDict, "Counter": Counter}  # a schedule's milestones are a Counter
_STORAGES = {
    "FloatStorage": torch.float32,
    "DoubleStorage": torch.float64,
    "HalfStorage": torch.float16,
    "LongStorage": torch.int64,
}


class _TensorsOnly(pickle.Unpickler):
    def __init__(self, file: io.BytesIO, storages: dict[str, Tensor]) -> None:
        super().__init__(file)
        self._storages, self._bytes_left = storages, len(file.getvalue())

    def find_class(self, module: str, name: str) -> Any:
        if module == "collections" and name in _MAPPINGS:
            return _MAPPINGS[name]
        if (module, name) == ("torch._utils", "_rebuild_tensor_v2"):
            return lambda storage, offset, shape, strides, *_: Tensor.as_strided(storage, shape, strides, offset)
        if module == "torch" and name in _STORAGES:
            return _STORAGES[name]
        raise pickle.UnpicklingError(f"{module}.{name}")

    def persistent_load(self, reference: Any) -> Tensor:
        _, dtype, key, _, count, _ = reference
        if key not in self._storages:
            self._bytes_left -= count * dtype.itemsize
            if self._bytes_left < 0:
                raise ValueError("it is cut short")
            self._storages[key] = torch.empty(count, dtype=dtype)
        return self._storages[key]


def read_old_torch_file(content: bytes) -> Any:
    """Five pickles, then each storage's count and bytes in the order that the last pickle gives."""
    file, storages = io.BytesIO(content), dict[str, Tensor]()
    *_, saved, keys = (_TensorsOnly(file, storages).load() for _ in range(5))
    for key in keys:
        storage = storages.pop(key)
        if file.read(8) != len(storage).to_bytes(8, "little") or file.readinto(storage.numpy().data) != storage.nbytes:
            raise ValueError("it is cut short")
    if storages:
        raise ValueError("it lacks some of its tensors")
    return saved
