"""Child processes that end when their parent does."""

import ctypes
import os
import subprocess
import sys
import threading
from collections.abc import Callable
from typing import Any

ROW, HEARTBEATS = 0, 1
"""Places in the counters that a decoding process shares. ROW is its current source's first row, or -1."""


def start_child(module: str, *arguments: object, **options: Any) -> "subprocess.Popen[bytes]":
    """Run a module with a pipe on its standard input, which closes when this process dies.

    Its own process group keeps Ctrl-C for the parent to handle; -P keeps the current folder off its path.
    """
    command = [sys.executable, "-P", "-m", module, *map(str, arguments)]
    return subprocess.Popen(command, stdin=subprocess.PIPE, process_group=0, **options)


def when_parent_dies(action: Callable[[], object]) -> None:
    """In a process from `start_child`, call `action` once the parent has gone."""

    def wait() -> None:
        while os.read(0, 1):
            pass
        action()

    threading.Thread(target=wait, daemon=True).start()


def end_child(child: "subprocess.Popen[bytes]") -> None:
    child.kill()
    child.wait()
    for pipe in (child.stdin, child.stdout):
        if pipe:
            pipe.close()


def keep_freed_memory() -> None:
    """glibc would hand each large tensor back to the system, and fault it in again page by page when next needed."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        trim_threshold, top_pad, mmap_max = -1, -2, -4
        for option, value in ((trim_threshold, 2**31 - 1), (top_pad, 2**26), (mmap_max, 0)):
            mallopt(option, value)


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
