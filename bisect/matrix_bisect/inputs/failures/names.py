"""Maps a name, in any spelling and with any prefix, to the real ids of a suite."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from matrix_bisect.model.test_id import TestId

from .lists import leading_id

_NO_SUCH_TEST = "no such test"
_MOST_EXAMPLES = 4
_EMPTY_STEPS = ("", "()", "__main__")
_ENDS_A_WRITTEN_PATH = re.compile(r"[\s:\[]")


@dataclass(frozen=True)
class Spelling:
    """A name taken apart: `a/b.py::C::t[p]` and `a.b.C::t[p]` both have the scope a, b, C."""

    text: str
    scope: tuple[str, ...]
    function: str  # the last step, which may also be a class or a file
    tail: str  # from the opening bracket to the end of the line
    is_file: bool

    @classmethod
    def of(cls, text: str) -> Spelling:
        """Take apart the name at the start of a text."""
        id = leading_id(text)
        head, bracket, _parameters = id.partition("[")
        path, _, inside = head.replace("\\", "/").partition("::")
        steps = re.split(r"[/.]", path.removesuffix(".py")) + re.split(r"::|\.", inside)
        steps = [step for step in steps if step not in _EMPTY_STEPS]
        *scope, function = steps or [""]
        is_path = "/" in path or path.endswith(".py")
        tail = text[len(head) :] if bracket else ""
        return cls(id, tuple(scope), function, tail, is_file=is_path and not inside)

    @property
    def parts(self) -> tuple[str, ...]:
        """All its steps, outermost first."""
        return (*self.scope, self.function)


@dataclass(frozen=True)
class Match:
    """The tests that a name stands for. If there is a problem, they are not to be trusted."""

    name: str
    ids: tuple[str, ...] = ()
    problem: str = ""  # for the user


@dataclass(frozen=True)
class _RealTest:
    """A test of the suite, taken apart as names are."""

    id: str
    spelling: Spelling
    class_count: int


class Suite:
    """The real tests of a project, ready to be looked up by name."""

    def __init__(self, ids: Iterable[str]) -> None:
        self.ids = list(dict.fromkeys(ids))
        self._tests: dict[str, list[_RealTest]] = defaultdict(list)  # by function
        # The files and classes, by their last step: the id of each, with all its steps.
        self._containers: dict[str, dict[TestId, tuple[str, ...]]] = defaultdict(dict)
        for id in self.ids:
            self._add(id)

    def _add(self, id: str) -> None:
        test = TestId(id)
        names = test.names
        classes = names[:-1]
        # A real path may hold characters at which a written one would end.
        plain_file = _ENDS_A_WRITTEN_PATH.sub("_", test.file)
        spelling = Spelling.of(TestId.of(plain_file, *names))
        if names:
            spelling = replace(spelling, tail=test.parameters)
            self._tests[spelling.function].append(_RealTest(id, spelling, len(classes)))

        steps_to_file = len(spelling.parts) - len(names)
        for depth in range(len(classes) + 1):
            container = TestId.of(test.file, *classes[:depth])
            steps = spelling.parts[: steps_to_file + depth]
            self._containers[steps[-1]][container] = steps

    def find(self, text: str, *, weak: bool = False, near: str = "") -> Match:
        """
        Return the tests that a name stands for.

        A weak name may lack its class and its parameters, and then stands for every variant in one file.
        If it fits tests in several files, those in the file `near` win.
        """
        name = Spelling.of(text)
        found = self._best_tests(name, weak)
        if not found:
            if name.tail or (weak and not name.is_file):
                return Match(name.text, problem=_NO_SUCH_TEST)
            return self._find_container(name)

        found = [id for id in found if _is_same_file(TestId(id).file, near)] or found
        choices = {TestId(id).file if weak else TestId(id).function for id in found}
        if len(choices) > 1:
            return Match(name.text, tuple(found), f"fits {len(found)} tests: {_examples(found)}")
        return Match(name.text, tuple(found))

    def _best_tests(self, name: Spelling, weak: bool) -> list[str]:
        """Return the tests whose scope agrees best with a name. Of those, the longest parameters that fit win."""
        if name.is_file:
            return []
        tails = (name.tail, _escaped_as_by_pytest(name.tail))
        ranked: dict[tuple[int, int], list[str]] = defaultdict(list)
        for test in self._tests.get(name.function, ()):
            matched_length = 0
            if name.tail:
                parameters = test.spelling.tail
                if not parameters or not any(tail.startswith(parameters) for tail in tails):
                    continue
                matched_length = len(parameters)
            score = _score_test(name, test, weak)
            if score is not None:
                ranked[score, matched_length].append(test.id)
        if not ranked:
            return []
        return ranked[max(ranked)]

    def _find_container(self, name: Spelling) -> Match:
        """Return all the tests of a file or a class. A file that does not import stands for itself."""
        best = self._best_containers(name)
        if not best:
            return Match(name.text, problem=_NO_SUCH_TEST)
        if len(best) > 1:
            return Match(name.text, problem=f"fits {len(best)}: {_examples(best)}")
        container = best[0]
        if container in self.ids:
            return Match(name.text, (str(container),))
        return Match(name.text, tuple(id for id in self.ids if container.holds(id)))

    def _best_containers(self, name: Spelling) -> list[TestId]:
        ranked: dict[int, list[TestId]] = defaultdict(list)
        for container, steps in self._containers.get(name.function, {}).items():
            if ".py::" in name.text and container.is_file:  # a function that is named like its file
                continue
            score = _score(name.parts, steps, local_steps=1 + len(container.names))
            if score is not None:
                ranked[score].append(container)
        if not ranked:
            return []
        return ranked[max(ranked)]


def _is_same_file(one: str, other: str) -> bool:
    """Return whether two paths agree as far as the shorter one goes."""
    steps, other_steps = one.split("/"), other.replace("\\", "/").split("/")
    return _count_shared_ending(steps, other_steps) == min(len(steps), len(other_steps))


def _examples(ids: Sequence[str]) -> str:
    return ", ".join(ids[:_MOST_EXAMPLES])


def _escaped_as_by_pytest(parameters: str) -> str:
    """Spell the characters outside ASCII as escapes, and leave the backslashes that are there."""
    return parameters.encode("unicode_escape").decode().replace("\\\\", "\\")


def _score_test(name: Spelling, test: _RealTest, weak: bool) -> int | None:
    scope = test.spelling.scope
    score = _score(name.scope, scope, local_steps=1 + test.class_count)
    if score is None and weak and test.class_count:
        # A frame of a stack names the file and the function, but not the class.
        return _score(name.scope, scope[: -test.class_count], local_steps=1)
    return score


def _score(written: Sequence[str], real: Sequence[str], local_steps: int) -> int | None:
    """
    Return how well two scopes agree, or None if they cannot be the same.

    One may lack a prefix of the other. Above the file they may differ, as when the name comes from another machine,
    but the `local_steps` (the file and the classes) may not, and nor may the folder that holds the file.
    """
    shared = _count_shared_ending(written, real)
    # Each shared step counts twice, which leaves room to rank the scopes that share equally many.
    if shared == len(written) == len(real):
        return 2 * shared + 1
    if shared == min(len(written), len(real)):
        return 2 * shared
    if shared > local_steps:
        return 2 * shared - 1
    return None


def _count_shared_ending(one: Sequence[str], other: Sequence[str]) -> int:
    count = 0
    for step, other_step in zip(reversed(one), reversed(other), strict=False):
        if step != other_step:
            break
        count += 1
    return count
