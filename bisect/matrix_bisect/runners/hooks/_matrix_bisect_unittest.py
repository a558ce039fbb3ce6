"""
Hooks into unittest as it is imported. Many programs import it and run no test, so the real work is loaded later.

It hooks two methods. `TextTestRunner.run` is given the whole suite, also where other processes then run its parts.
`TestSuite.run` is where tests really run, whichever runner is used.
"""

import functools
import unittest

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def _hook(owner: type, handler: str) -> None:
    original = vars(owner)["run"]

    @functools.wraps(original)
    def run(*arguments: "Any", **options: "Any") -> "Any":
        try:
            recorder = __import__("_matrix_bisect_unittest_runs")
        except ImportError:  # the program has taken our folder off sys.path
            recorder = None
        if recorder is None or len(arguments) != 2 or options:
            return original(*arguments, **options)
        return getattr(recorder, handler)(original, *arguments)

    owner.run = run  # type: ignore[attr-defined]


_hook(unittest.TextTestRunner, "run_runner")
_hook(unittest.TestSuite, "run_suite")
