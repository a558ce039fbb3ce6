"""pytest. Its plugin, `hooks/_matrix_bisect_pytest.py`, is loaded through variables, so also under make or tox."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from matrix_bisect.model.recipe import Command
from matrix_bisect.model.test_id import TestId

from .protocol import HOOKS, Attempt, Ending, Recording, Report, RunningTest, TestRunner
from .stream import Stream

PLUGIN = "_matrix_bisect_pytest"


class Pytest(TestRunner):
    """Its ids are ours as they are."""

    package = "pytest"

    def accepts(self, command: Command) -> bool:
        """Accept `pytest` and `python -m pytest`, by the names that lead into the point's environment."""
        if command[0] in ("python", "python3"):
            return command[1:3] == ("-m", "pytest")
        return command[0] in ("pytest", "py.test")

    def records_alone(self, attempt: Attempt) -> bool:
        """Keep the others out of a direct call, where only a test could start another runner."""
        return self.accepts(attempt.command)

    def record(self, attempt: Attempt) -> Recording:
        """Make every pytest load the plugin."""
        attempt.add_to_python_path(HOOKS)
        plugins = [name for name in attempt.variables.get("PYTEST_PLUGINS", "").split(",") if name]
        attempt.variables["PYTEST_PLUGINS"] = ",".join(dict.fromkeys([*plugins, PLUGIN]))
        return _PytestRecording(Stream("pytest", attempt))

    def select(self, command: Command, tests: Sequence[TestId]) -> Command:
        """Add the files of the tests, so that they are collected. The plugin leaves out all the rest."""
        files = dict.fromkeys(test.file for test in tests if may_be_pytests(test))
        # pytest would take the first for an option, and the second for a file of arguments.
        return (*command, *(f"./{file}" if file[:1] in "-@" else file for file in files))


def may_be_pytests(test: TestId) -> bool:
    """Return whether pytest may know a test by this id. The ids of some runners begin with a suite, not a path."""
    return test.is_file or "." in test.file


@dataclass
class _PytestRecording(Recording):
    stream: Stream

    def running_tests(self) -> list[RunningTest]:
        return self.stream.running_tests()

    def report(self, ending: Ending) -> Report | None:
        stream = self.stream
        for worker in stream.in_flight():
            if ending.process.timed_out:
                stream.end_unfinished(worker)
            else:
                stream.end_crashed(worker, ending.process.returncode, worker.stack())
        if not stream.workers:
            return None
        tests = stream.keep_results()
        left = stream.tests_left()
        dead = [worker for worker in stream.workers if not worker.finish]
        dead_mains = [worker for worker in dead if worker.is_main]
        made_progress = any(worker.results for worker in dead) and any(not test.id.is_file for test in tests)
        # Without another attempt, a pytest that died would leave no JUnit file.
        owes_junit_file = any(worker.about.get("junit") for worker in dead_mains)
        return Report(
            "pytest",
            tests,
            left=left,
            whole_suite=frozenset(stream.whole_suite),
            died=bool(dead_mains),
            is_cut_short=bool(dead),
            is_scripted=not dead and all(worker.about.get("embedded") for worker in stream.workers),
            can_resume=made_progress and (bool(left) or owes_junit_file),
            stacks=stream.stacks(),
            environments=[worker.about["prefix"] for worker in stream.workers if worker.about.get("prefix")],
        )
