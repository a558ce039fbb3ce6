"""Any command that writes JUnit XML, to a file that it names in an option or that `BISECT_JUNIT` names."""

from __future__ import annotations

from dataclasses import dataclass

from .junit_files import Place, read_cases
from .protocol import Attempt, Ending, Recording, Report, TestRunner
from .results import unless_tolerated
from .words import option_values, words_of

_VARIABLE = "BISECT_JUNIT"
_OPTION = r"--?[\w.-]*[jx]unit[\w.-]*"  # --junit-xml, --junitfile, --log-junit, --xunit-file and so on


class JUnit(TestRunner):
    """Its ids are `CLASSNAME::NAME`. It cannot select tests, since it does not know the program."""

    def record(self, attempt: Attempt) -> Recording:
        """Offer the command a file to write to, and note what is in the other places now."""
        pattern = attempt.variables.get(_VARIABLE)
        if pattern:
            asked_for = Place.shared(attempt, pattern)
        else:
            asked_for = Place(attempt.folder, "junit*.xml")
            attempt.variables[_VARIABLE] = str(attempt.folder / "junit.xml")
        words = words_of(attempt.command)
        files = [value for value in option_values(words, _OPTION) if value.endswith(".xml")]
        if any("pytest" in word for word in words):
            files = []  # its plugin says more, and probes need not wait for each other
        return _JUnitRecording(asked_for, [Place.shared(attempt, file) for file in files])


@dataclass
class _JUnitRecording(Recording):
    asked_for: Place
    guessed: list[Place]

    def report(self, ending: Ending) -> Report | None:
        if files := self.asked_for.new_files():
            cases = read_cases(files)
            if ending.known:
                cases = [case for case in cases if case.suite != "pytest"]  # its plugin has reported those
            return Report("JUnit", [case.result() for case in cases])
        if ending.known:
            return None  # the file holds the same tests, under other names
        files = [file for place in self.guessed for file in place.new_files()]
        tests = [case.result() for case in read_cases(files)]
        return unless_tolerated(Report("JUnit", tests), ending.process) if files else None
