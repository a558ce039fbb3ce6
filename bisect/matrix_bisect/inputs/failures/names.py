"""Maps a name, in any spelling and with any prefix, to the real node ids of a suite."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from .lists import split_id


@dataclass(frozen=True)
class Spelling:
    """A name taken apart: `a/b.py::C::t[p]` and `a.b.C::t[p]` both have the scope a, b, C."""

    text: str
    scope: tuple[str, ...]
    function: str
    tail: str  # from the opening bracket to the end of the line
    is_file: bool

    @classmethod
    def of(cls, text: str) -> Spelling:
        id = split_id(text)[0]
        head = id.partition("[")[0]
        path, _, inner = head.replace("\\", "/").partition("::")
        is_path = "/" in path or path.endswith(".py")
        steps = re.split(r"[/.]", path.removesuffix(".py")) + re.split(r"::|\.", inner)
        parts = [step for step in steps if step not in ("", "()", "__main__")] or [""]
        tail = text[len(head) :] if "[" in id else ""
        return cls(id, tuple(parts[:-1]), parts[-1], tail, is_path and not inner)

    @property
    def parts(self) -> tuple[str, ...]:
        return (*self.scope, self.function)


@dataclass(frozen=True)
class Match:
    name: str
    ids: tuple[str, ...] = ()
    problem: str = ""


def _shared_ending(one: Sequence[str], other: Sequence[str]) -> int:
    pairs = zip(reversed(one), reversed(other), strict=False)
    return next((at for at, (a, b) in enumerate(pairs) if a != b), min(len(one), len(other)))


def _fits(name: Sequence[str], real: Sequence[str], local: int) -> int | None:
    """
    How well two scopes agree, if they can be the same. One may lack a prefix of the other. Above the file
    they may differ, as when the name comes from another machine, but `local` steps (file and classes) may not.
    """
    shared = _shared_ending(name, real)
    if shared == min(len(name), len(real)):
        return 2 * shared + (len(name) == len(real))
    return 2 * shared - 1 if shared > local else None


class Suite:
    def __init__(self, ids: Iterable[str]) -> None:
        self.ids = list(dict.fromkeys(ids))
        self._by_function: dict[str, list[tuple[str, Spelling]]] = defaultdict(list)
        self._by_container: dict[str, dict[str, tuple[str, ...]]] = defaultdict(dict)
        for id in self.ids:
            head, bracket, parameters = id.partition("[")
            steps = head.split("::")
            real = Spelling.of(re.sub(r"[\s:]", "_", steps[0]) + head[len(steps[0]) :])
            if len(steps) > 1:
                real = Spelling(id, real.scope, real.function, bracket + parameters, False)
                self._by_function[real.function].append((id, real))
            for depth in range(1, max(2, len(steps))):
                parts = real.parts[: len(real.parts) - len(steps) + depth]
                self._by_container[parts[-1]]["::".join(steps[:depth])] = parts

    def find(self, text: str, *, weak: bool = False) -> Match:
        """A weak name may lack its class and its parameters, and then fits only if it leaves no choice."""
        name = Spelling.of(text)
        found = [] if name.is_file else self._tests(name, weak)
        if not found and not name.tail and not weak:
            return self._container(name)
        if not found:
            return Match(name.text, problem="no such test")
        functions = {id.partition("[")[0] for id in found}
        if len(functions) > 1 or (weak and len(found) > 1):
            return Match(name.text, tuple(found), f"fits {len(found)} tests: {', '.join(found[:4])}")
        return Match(name.text, tuple(found))

    def _tests(self, name: Spelling, weak: bool) -> list[str]:
        scored: dict[tuple[int, int], list[str]] = defaultdict(list)
        escaped = name.tail.encode("unicode_escape").decode().replace("\\\\", "\\")
        for id, real in self._by_function.get(name.function, ()):
            if name.tail and not (real.tail and any(t.startswith(real.tail) for t in (name.tail, escaped))):
                continue
            classes = id.partition("[")[0].count("::") - 1
            score = _fits(name.scope, real.scope, classes + 1)
            if score is None and weak and classes:
                score = _fits(name.scope, real.scope[:-classes], 1)
            if score is not None:
                scored[score, len(real.tail) if name.tail else 0].append(id)
        return scored[max(scored)] if scored else []

    def _container(self, name: Spelling) -> Match:
        """A file or a class stands for all its tests; a file that does not import stands for itself."""
        scored: dict[int, list[str]] = defaultdict(list)
        for container, parts in self._by_container.get(name.function, {}).items():
            if ".py::" in name.text and "::" not in container:  # a function that is named like its file
                continue
            if (score := _fits(name.parts, parts, container.count("::") + 1)) is not None:
                scored[score].append(container)
        best = scored[max(scored)] if scored else []
        if len(best) != 1:
            return Match(name.text, problem=f"fits {len(best)}: {', '.join(best[:4])}" if best else "no such test")
        if best[0] in self.ids:
            return Match(name.text, (best[0],))
        return Match(name.text, tuple(id for id in self.ids if id.startswith(f"{best[0]}::")))
