"""
Records the files that this Python loads and the functions that it executes, in the folder BISECT_FOOTPRINT.

`executors/probe/footprints.py` is the other end. Coverage and debuggers use `sys.settrace` or a monitoring slot of
their own, which this leaves alone, and it gives way to another profiler. It runs as Python starts, so it imports next
to nothing, and suits old Pythons.
"""

import atexit
import gc
import os
import sys
import time
from _lsprof import Profiler
from _thread import get_ident

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import CodeType
    from typing import Any, Iterator

_PROFILED_SECONDS = 2.0  # of CPU time; a profiler can triple the time of pure Python, so it does not stay long
_SPARE_SLOT = 4  # of sys.monitoring; debuggers, coverage and profilers have 0, 1 and 2
_IS_FUNCTION = 0x2  # the flag CO_NEWLOCALS, which the code of a module or a class does not have


class Monitor:
    """From Python 3.12 on. It hears of each function once, so it costs next to nothing."""

    def __init__(self, monitoring: "Any") -> None:
        self._monitoring = monitoring
        self._executed: "list[CodeType]" = []
        self._has_the_slot = monitoring.get_tool(_SPARE_SLOT) is None
        if self._has_the_slot:
            monitoring.use_tool_id(_SPARE_SLOT, "matrix-bisect")
            monitoring.register_callback(_SPARE_SLOT, monitoring.events.PY_START, self._hear)

    def _hear(self, code: "CodeType", offset: int) -> object:
        self._executed.append(code)
        return self._monitoring.DISABLE

    def resume(self) -> None:
        """Start to record."""
        if self._has_the_slot:
            self._monitoring.set_events(_SPARE_SLOT, self._monitoring.events.PY_START)

    def pause(self) -> None:
        """Stop recording."""
        if self._has_the_slot:
            self._monitoring.set_events(_SPARE_SLOT, 0)

    def executed(self) -> "list[CodeType]":
        """Return the code that has run."""
        return self._executed


class BriefProfiler(Profiler):
    """
    Before Python 3.12. It sees one thread, for a short while.

    It is the profiler of cProfile, which is written in C. One in Python would add a frame to every call, and would
    keep local variables alive.
    """

    def resume(self) -> None:
        """Start to record, unless another profiler is at work."""
        if sys.getprofile() is None:
            self._thread = get_ident()
            self._clock = time.process_time  # tests may patch it
            self._deadline = self._clock() + _PROFILED_SECONDS
            # The garbage collector looks at the clock for us. A thread or a signal would be far more intrusive.
            gc.callbacks.append(self._pause_if_late)
            self.enable(subcalls=False, builtins=False)

    def pause(self) -> None:
        """Stop recording, and leave alone a profiler that has taken this one's place."""
        if self._is_in_place():
            self.disable()
        if self._pause_if_late in gc.callbacks:
            gc.callbacks.remove(self._pause_if_late)

    def _is_in_place(self) -> bool:
        return sys.getprofile() is self

    def _pause_if_late(self, phase: str, details: object) -> None:
        if get_ident() == self._thread and self._clock() > self._deadline:
            self.pause()

    def __call__(self, *event: object) -> None:
        """Step aside. Python calls this once a program has put back the profiler that it had found."""
        sys.setprofile(None)

    def executed(self) -> "list[CodeType]":
        """Return the code that has run."""
        return [entry.code for entry in self.getstats() if not isinstance(entry.code, str)]


def _loaded_files() -> "Iterator[str]":
    for module in list(sys.modules.values()):
        if issubclass(type(module), type(sys)):
            # Asking a lazy module in the usual way would load it.
            file = object.__getattribute__(module, "__dict__").get("__file__")
            if isinstance(file, str):
                yield file


def _name_as_imported(file: str, folders: "list[str]") -> str:
    """Return a file's path from the nearest folder of sys.path. It is empty for Python's files, and for ours."""
    is_pythons = file.startswith(os.path.dirname(os.__file__)) and "-packages" not in file
    if is_pythons or file.startswith(("<", os.path.dirname(__file__))):
        return ""
    for folder in folders:
        if file.startswith(folder):
            return file[len(folder) :]
    return file


def _write(path: str) -> None:
    """Write a line for each file, with tabs between its name and those of its functions."""
    recorder.pause()
    functions: "dict[str, set[str]]" = {file: set() for file in _loaded_files()}
    for code in recorder.executed():
        if code.co_flags & _IS_FUNCTION and not code.co_name.startswith("<"):
            functions.setdefault(code.co_filename, set()).add(code.co_name)
    try:
        folders = [os.path.join(os.path.abspath(entry), "") for entry in sys.path if isinstance(entry, str)]
        folders.sort(key=len, reverse=True)
        with open(path, "a", encoding="utf-8", errors="replace") as out:
            for file, names in functions.items():
                name = _name_as_imported(file, folders)
                if name:
                    out.write("\t".join([name, *names]) + "\n")
    except OSError:
        return  # a hint is not worth an error in the command's output


def install() -> None:
    """Record from now on, if the probe asks for it."""
    folder = os.environ.get("BISECT_FOOTPRINT")
    if not folder:
        return
    path = os.path.join(folder, str(os.getpid()))
    try:
        open(path, "a").close()  # so that a process which crashes is still known to have been recorded
    except OSError:
        return
    atexit.register(_write, path)
    recorder.resume()


recorder = Monitor(sys.monitoring) if hasattr(sys, "monitoring") else BriefProfiler()
install()
