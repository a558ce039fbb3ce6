"""
What the hooks of pytest and unittest share: the probe's plan, and the file that they stream their events to.

`runners/stream.py` is the other end. This runs inside tested environments, so it suits old Pythons.
"""

import hashlib
import json
import os
import sys
import time
import traceback
from typing import Any, Dict, Iterable, List, Optional, Sequence

_MOST_FRAMES = 200
_LONGEST_MESSAGE = 4000
_TEXT_HEAD = 2000
_TEXT_TAIL = 6000


def read_plan(runner: str) -> Optional[Dict[str, Any]]:
    """Return the plan for a runner, or None if it is not to be recorded."""
    folder = os.environ.get("BISECT_STREAM")
    if not folder or os.environ.get("BISECT_IN_TEST"):  # a runner that a test starts is that test's business
        return None
    try:
        with open(os.path.join(folder, runner + ".json")) as file:
            return dict(json.load(file))
    except OSError:
        return None


def claim_key(arguments: Iterable[object]) -> str:
    """Return a key that is the same in the next attempt, and different for each run that a wrapper script starts."""
    call = json.dumps([os.getcwd(), [str(argument) for argument in arguments]])
    name = hashlib.sha256(call.encode()).hexdigest()[:12]
    number = 0
    while True:
        key = "{}-{}".format(name, number)
        try:
            os.mkdir(os.path.join(os.environ["BISECT_STREAM"], key))
            return key
        except FileExistsError:
            number += 1


class Events:
    """The file of one process. Each event is written at once, so that a crash loses none."""

    def __init__(self, runner: str, **about: Any) -> None:
        # Tests may patch these while we still need them.
        self.now = time.time
        self._write = os.write
        self._dumps = json.dumps
        self.is_muted = False
        self._folder = os.environ["BISECT_STREAM"]
        self._hidden: Dict[str, str] = {}
        self._stem = os.path.join(self._folder, "{}-{:.6f}-{}".format(runner, self.now(), os.urandom(3).hex()))
        self._file = self._open(".jsonl")
        self.write("session", pid=os.getpid(), prefix=sys.prefix, **about)
        # A footprint is recorded only briefly, and that time is better spent on the tests than on collecting them.
        self._footprint = sys.modules.get("_matrix_bisect_footprint")
        if self._footprint:
            self._footprint.recorder.pause()

    def _open(self, suffix: str) -> int:
        return os.open(self._stem + suffix, os.O_WRONLY | os.O_CREAT | os.O_APPEND)

    def write(self, event: str, **fields: Any) -> None:
        """Add an event to the file."""
        if not self.is_muted:
            self._write(self._file, (self._dumps(dict(fields, event=event)) + "\n").encode())

    def close(self) -> None:
        """Close the file."""
        os.close(self._file)

    def open_stack_file(self) -> int:
        """Return a file descriptor for faulthandler to dump stacks to."""
        return self._open(".stack")

    def enter_tests(self) -> None:
        """Keep the programs that tests start from reporting to us, through a hook or into our folder."""
        os.environ["BISECT_IN_TEST"] = "1"
        for name, value in list(os.environ.items()):
            if self._folder + os.sep in value:
                self._hidden[name] = os.environ.pop(name)
        if self._footprint:
            self._footprint.recorder.resume()

    def leave_tests(self) -> None:
        """Undo `enter_tests`."""
        os.environ.pop("BISECT_IN_TEST", None)
        os.environ.update(self._hidden)


def relative_path(path: str, folder: str) -> str:
    """Return a file's path from the probe's folder. Links are followed only if it would lie outside otherwise."""
    plain = os.path.relpath(path, folder)
    if not plain.startswith(".."):
        return plain
    real_folder = os.path.realpath(os.path.dirname(path))
    return os.path.relpath(os.path.join(real_folder, os.path.basename(path)), folder)


def selected(ids: Iterable[str], wanted: Sequence[str]) -> List[str]:
    """Return the ids that the plan wants, in its order. It may name a folder, a file or a class, and "" is all."""
    known = dict.fromkeys(ids)
    chosen = []
    for name in wanted:
        if name in known:
            chosen.append(name)
        else:
            chosen += [id for id in known if not name or id.startswith((name + "::", name + "[", name + "/"))]
    return list(dict.fromkeys(chosen))


def describe(error: BaseException, frames: Optional[Sequence[traceback.FrameSummary]] = None) -> Dict[str, Any]:
    """Return an error as plain data."""
    try:
        message = str(error)
    except Exception:
        message = ""
    if frames is None:
        frames = traceback.extract_tb(error.__traceback__)
    return {
        "exception": type(error).__name__,
        "message": message[:_LONGEST_MESSAGE],
        "frames": [[one.filename, one.name, one.line or "", one.lineno or 0] for one in frames[-_MOST_FRAMES:]],
    }


def shorten(text: str) -> str:
    """Return a long text without its middle. It is cut between lines, where it has any."""
    if len(text) <= _TEXT_HEAD + _TEXT_TAIL:
        return text
    head, tail = text[:_TEXT_HEAD], text[-_TEXT_TAIL:]
    return (head.rpartition("\n")[0] or head) + "\n...\n" + (tail.partition("\n")[2] or tail)
