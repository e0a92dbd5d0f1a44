"""Keeping the quick commands quick to start."""

import sys
import threading
from importlib import import_module


class _NoPandas:
    """An import finder under which pandas seems not to be installed."""

    def find_spec(self, name: str, *_: object, **__: object) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name=name)


def keep_pyarrow_from_importing_pandas() -> None:
    """Call this before anything uses pyarrow. It saves a fifth of the time that `check` takes on one file.

    pyarrow tries once to import pandas, when it makes its first array, and here that try fails. pandas can still be
    imported afterwards, but pyarrow may not recognise its objects. So this is only for commands that run no plug-in,
    Prefect or Dask.
    """
    import pyarrow as pa

    finder = _NoPandas()
    sys.meta_path.insert(0, finder)
    try:
        pa.array([])
    finally:
        sys.meta_path.remove(finder)


def import_table_library_meanwhile() -> None:
    """While the command waits for its decoders to start, import what it prints its tables with."""
    threading.Thread(target=import_module, args=["rich.table"], daemon=True).start()
