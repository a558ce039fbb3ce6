"""
The search for every step that matters in one metric.

A caller makes a `StepSearch` from a `Question` and the runs so far. While `wanted` names nodes, it runs them in that
order, and makes a new search from the longer list. Then `ends` and `changes` are the answer.

1. The ends are run in pairs until they are known to differ. Their difference is the whole.
2. A step must be found if it is a tenth of the whole. Where that is lost in the noise, only a step of two standard
   deviations must be, or of half the whole if that is less. Half that size is the least that is reported.
3. In a stretch that moves by so much, the gap between measured nodes that moves most is halved, or measured again if
   it is in doubt. A wrong turn mends itself, as the gap that it led to shrinks once it is measured again.
4. A gap between neighbours is a step once pairs of runs show that it moves three times as much as the candidates
   around it do. The stretches on its two sides are then searched in the same way, and so is a branch that it merges.
5. A stretch that moves, and in which no gap is large enough, is a creep.

A node that gives a word such as "nan" or "hang" has left the scale. The place where that begins is a step too.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Literal, NoReturn

from matrix_bisect.search.problem import runs_to_rule_out

from .blame import allow_for_factor, allow_for_reversals
from .lines import Line
from .pairs import evidence_above_zero, evidence_from_signs, next_pair
from .question import Change, Ends, Question
from .runs import Runs

_SMALLEST_SHARE = 1 / 10
_DEVIATIONS_SOUGHT = 2
_LARGE_SHARE = 0.21  # a candidate with more than a fifth of the whole is a step, even among others like it
_TIMES_THE_CREEP = 3
_ERRORS_TO_CLEAR = 2  # standard errors
_PAIRS_TO_BE_ALIKE = 4
_PAIRS_BESIDE_A_WORD = 8  # the numbers are then a side question
_RUNS_BETWEEN_REFERENCES = 4
_MOST_HOLES = 12  # untestable nodes in one gap, after which all between them count as untestable
_MOST_FLUKES = 3
_OFF_THE_SCALE = ("nan", "inf", "-inf", "hang")  # worse than any number. A crash may only hide the number.


class _NeedsRuns(Exception):
    """Ends the reasoning at the first question that the runs so far do not settle."""


class StepSearch:
    """What to conclude from some runs, and what to run next. Make a new one when there are more."""

    def __init__(self, question: Question, runs: Runs) -> None:
        self.question = question
        self.runs = runs
        self.wanted: tuple[int, ...] = ()
        self.ends: Ends = "unknown"
        self.changes: list[Change] = []  # those that are confirmed, oldest first
        self.open: Line = ()  # the stretch that is being searched, while runs are wanted
        self.focus: Line = question.lines.main  # the part of that stretch that moves most
        self.sought = 0.0  # the size of a step that is not missed, on the scale of the levels
        self._levels = runs.levels
        self._enough = 1 / (1 - question.confidence)
        self._span: tuple[int, int] | None = None  # the nodes between which the whole is measured
        try:
            self._search()
            self.open = ()
        except _NeedsRuns:
            pass
        self._settle_blame()

    @property
    def whole(self) -> float:
        """The change between the ends, on the scale of the levels."""
        return self._levels.difference(*self._span).size if self._span else 0.0

    def _search(self) -> None:
        line = self.open = self.question.lines.main
        self.ends = self._compare_ends(line)
        if self.ends != "differ" or self.question.only_ends:
            return
        if self.question.scan and (untried := [node for node in line if not self.runs.was_tried(node)]):
            self._run(untried[0])
        if self._good_first(line)[-1] in self.runs.words:
            self._find_edge(line)
            numeric = [at for at, node in enumerate(line) if node in self.runs.numeric]
            line, self.open = line[numeric[0] : numeric[-1] + 1], ()
            if len(numeric) < 2 or self._compare(line[0], line[-1], _PAIRS_BESIDE_A_WORD) != "differ":
                return
        self._span = (line[0], line[-1])
        whole = abs(self.whole)
        self.sought = max(_SMALLEST_SHARE * whole, min(_DEVIATIONS_SOUGHT * self._levels.noise, whole / 2))
        self._explain(line)

    # Asking for runs

    def _run(self, *nodes: int) -> NoReturn:
        self.wanted = nodes
        raise _NeedsRuns

    def _run_pair(self, one: int, other: int) -> NoReturn:
        self._run(*next_pair(one, other, len(self.runs.pairs(one, other))))

    def _sharpen(self, one: int, other: int) -> NoReturn:
        """Ask for the runs that tell most about the difference of two nodes."""
        fewer, more = sorted((one, other), key=self.runs.count)
        if 2 * self.runs.count(fewer) <= self.runs.count(more) and not self._levels.drifts:
            self._run(fewer)
        self._run_pair(one, other)

    def _look_inside(self, gap: Line) -> None:
        """Ask for a node between the ends of a gap, unless all that are worth a try have given no number."""
        tried = [at for at, node in enumerate(gap) if self.runs.was_tried(node)]
        spaces = [(start, stop) for start, stop in pairwise(tried) if stop - start > 1]
        if sum(node in self.runs.at for node in gap[1:-1]) >= _MOST_HOLES:
            spaces = [(start, stop) for start, stop in spaces if start == 0 or stop == len(gap) - 1]
        if spaces:
            start, stop = max(spaces, key=lambda space: space[1] - space[0])
            self._run(gap[(start + stop) // 2], *self._reference_for(gap))
        flukes = [node for node in gap[1:-1] if self.runs.at.get(node) == [None] and node not in self.runs.unusable]
        if flukes and len(gap) - 2 <= _MOST_FLUKES and not self.question.deterministic:
            self._run(flukes[0])

    def _reference_for(self, gap: Line) -> list[int]:
        """Return a known node to run beside a new one, if that is due. Only repeats can tell drift from code."""
        recent = [node for node, _ in self.runs.in_order[-_RUNS_BETWEEN_REFERENCES:]]
        is_due = self._levels.drifts or all(self.runs.count(node) == 1 for node in recent)
        if self._levels.is_exact or not is_due:
            return []
        return [node for node in (gap[0], gap[-1]) if node in self.runs.numeric][:1]

    # The ends

    def _good_first(self, line: Line) -> Line:
        return line[::-1] if self.question.fix else line

    def _compare_ends(self, line: Line) -> Ends:
        runs = self.runs
        good, bad = self._good_first((line[0], line[-1]))
        if good in runs.unusable or bad in runs.unusable:
            return "blank"
        if not (runs.count(good) and runs.count(bad)):
            self._run_pair(good, bad)
        if good in runs.numeric and bad in runs.numeric:
            return self._compare(line[0], line[-1], self.question.most_pairs)
        for end in (good, bad):
            if end not in runs.numeric and runs.count(end) == 1 and not self.question.deterministic:
                self._run(end)
        if good in runs.words and runs.numbers_at(good) and runs.count(good) < self.question.most_pairs:
            self._run_pair(good, bad)  # it may have been a glitch
        if good in runs.words:
            return "good-end-fails"
        return "differ" if good in runs.numeric and bad in runs.words else "blank"

    def _compare(self, old: int, new: int, most_pairs: int) -> Ends:
        """Return whether two nodes that give numbers differ as the question says that they do."""
        question = self.question
        differences = self.runs.differences(old, new)
        size, error = self._levels.difference(old, new)
        if len(differences) < 2:
            self._run_pair(old, new)
        needed = math.log(question.factor) if question.factor and self.runs.is_relative else 0.0
        is_doubtful = abs(abs(size) - needed) < _ERRORS_TO_CLEAR * error and len(differences) < most_pairs

        # Either direction could be met by luck, so each needs twice the evidence.
        evidence = evidence_above_zero([math.copysign(1, size) * difference for difference in differences]) / 2
        if (
            size
            and (self._levels.is_exact or evidence >= self._enough * question.metrics)
            and not (needed and is_doubtful)
        ):
            bad_end_is_higher = (size > 0) != question.fix
            if question.more_is_worse not in (None, bad_end_is_higher):
                return "swapped"
            return "differ" if abs(size) >= needed else "too-close"

        negligible = max(needed, question.negligible if self.runs.is_relative else 0.0)
        has_seen_enough = len(differences) >= _PAIRS_TO_BE_ALIKE or (question.deterministic and self._levels.is_exact)
        is_small = abs(size) + 2 * _ERRORS_TO_CLEAR * error <= negligible
        is_lost_in_noise = abs(size) <= _ERRORS_TO_CLEAR * error
        if has_seen_enough and is_small and (needed or is_lost_in_noise):
            return "alike" if is_lost_in_noise else "too-close"
        # A difference that begins to show is worth more patience.
        if len(differences) >= (most_pairs if is_lost_in_noise else 2 * most_pairs):
            return "alike"
        self._run_pair(old, new)

    # Numbers

    def _explain(self, line: Line) -> None:
        """Record the changes in a stretch whose two ends give numbers."""
        if len(line) < 2:
            return
        self.open = self.focus = line
        moves = self._exceeds(line[0], line[-1], self.sought / 2)
        if not moves and not self.question.scan:
            return
        sign = math.copysign(1, self._levels.difference(line[0], line[-1]).size)
        points = [at for at, node in enumerate(line) if node in self.runs.numeric]
        gaps = list(pairwise(points))
        sizes = {gap: sign * self._levels.difference(line[gap[0]], line[gap[1]]).size for gap in gaps}
        if self.question.scan:
            sizes = {gap: abs(size) for gap, size in sizes.items()}

        for start, stop in sorted(gaps, key=lambda gap: -sizes[gap]):
            gap = self.focus = line[start : stop + 1]
            # A gap is passed over only for creep that is certain, and it is blamed only above all that is likely.
            certain, floor = self._creep_floors(line, points, start) if len(gap) == 2 else (0.0, 0.0)
            if sizes[start, stop] > 0 and self._exceeds(gap[0], gap[-1], max(self.sought / 2, certain)):
                self._look_inside(gap)
                self._record_gap(gap, self._confirm(gap[0], gap[-1], floor))
                self._explain(line[: start + 1])
                self._explain(line[stop:])
                return
        if moves:
            moving = [gap for gap in gaps if sizes[gap]]
            creep = self.focus = line[moving[0][0] : moving[-1][1] + 1]
            self._record("creep", creep, self._confirm(creep[0], creep[-1], 0.0))

    def _exceeds(self, older: int, newer: int, least: float) -> bool:
        """Return True if two nodes seem to differ by more than `least`, and False if surely by less than twice that."""
        size, error = self._levels.difference(older, newer)
        if abs(size) - error > least:
            return True
        if abs(size) + _ERRORS_TO_CLEAR * error <= 2 * least:
            return False
        self._sharpen(older, newer)

    def _creep_floors(self, line: Line, points: Sequence[int], start: int) -> tuple[float, float]:
        """Return how much the candidate after `start` must move the number to stand out: at least, and likely."""
        older, newer = line[start], line[start + 1]
        whole, own = self._levels.difference(line[0], line[-1]), self._levels.difference(older, newer)
        others = max(1, len(line) - 2)
        rest = abs(whole.size - own.size)
        rates = [(rest - _ERRORS_TO_CLEAR * math.hypot(whole.error, own.error)) / others]
        at = points.index(start)
        for first, last in pairwise(points[max(0, at - 1) : at + 3]):
            size, error = self._levels.difference(line[first], line[last])
            if first != start:
                rates.append((abs(size) - _ERRORS_TO_CLEAR * error) / (last - first))
        most = math.inf
        if abs(self._share(older, newer) or 0) >= _LARGE_SHARE:
            most = _SMALLEST_SHARE * abs(self.whole)
        return min(_TIMES_THE_CREEP * max(rates), most), min(_TIMES_THE_CREEP * max(*rates, rest / others), most)

    def _confirm(self, older: int, newer: int, floor: float) -> float:
        """Return the confidence that two nodes differ by more than `floor`, once that is high enough."""
        differences = self.runs.differences(older, newer)
        if not self._levels.is_exact:
            sign = math.copysign(1, self._levels.difference(older, newer).size)
            evidence = evidence_above_zero([sign * difference - floor for difference in differences])
        elif self.question.deterministic:
            return 1.0
        elif differences and min(self.runs.count(older), self.runs.count(newer)) > 1:
            # If the number could be one of two, each repeat had at most an even chance to agree, as had the ends.
            evidence = 2.0 ** min(self._levels.repeats + 1, 64)
        else:
            evidence = 0.0
        if evidence < self._enough:
            self._run_pair(older, newer)
        return 1 - 1 / evidence

    def _record_gap(self, gap: Line, confidence: float) -> None:
        """Record a gap that moves the number, and that cannot be narrowed along its line."""
        if len(gap) == 2:
            self._record_step(gap, confidence)
            return
        from_good = self._good_first(gap)
        if self.runs.words.get(from_good[1]) not in _OFF_THE_SCALE:
            self._record("range", gap, confidence)
            return
        self._find_edge(self._good_first(from_good[:2]))
        if from_good[-2] in self.runs.words:
            self._record("step", self._good_first(from_good[-2:]), confidence, blamed=False)

    def _record_step(self, gap: Line, confidence: float) -> None:
        """Record the step between two neighbours. A merge is blamed only for what its branches do not explain."""
        previous, node = gap
        known = len(self.changes)
        branches = self.question.lines.merged_by(node, previous)
        are_seen_whole = [self._search_branch(branch, for_numbers=set(gap) <= self.runs.numeric) for branch in branches]

        # Branches that merge each other lead to one step twice, or to one that `previous` has already.
        is_old = self.question.lines.graph.ancestors(previous)
        inside = {change.node: change for change in self.changes[known:] if not is_old[change.node]}
        self.changes[known:] = inside.values()
        if unexplained := self._unexplained(previous, node, list(inside.values())):
            self._record("step" if all(are_seen_whole) else "range", gap, confidence)
            merge = self.changes[-1]
            self.changes[-1] = replace(merge, share=merge.share and merge.share * unexplained)

    def _search_branch(self, branch: Line, *, for_numbers: bool) -> bool:
        """Record the changes in a merged branch. Return False if untestable nodes at its ends may hide some."""
        testable = self._testable_part(branch)
        if for_numbers:
            numeric = [at for at, node in enumerate(testable) if node in self.runs.numeric]
            testable = testable[numeric[0] : numeric[-1] + 1] if numeric else ()
            self._explain(testable)
        elif testable:
            good, bad = self._good_first((testable[0], testable[-1]))
            if good in self.runs.words:
                return False
            if bad in self.runs.words:
                self._find_edge(testable)
        return len(testable) == len(branch)

    def _unexplained(self, previous: int, node: int, inside: Sequence[Change]) -> float:
        """Return the part of a merge's step that the changes in its branches certainly do not explain."""
        share = self._share(previous, node)
        if not inside:
            return 1.0
        if not share or any(change.share is None for change in inside):
            return 0.0
        step = self._levels.difference(previous, node)
        parts = [self._levels.difference(change.previous, change.node) for change in inside]
        # A branch has another base than the merge has, so its effect may be the same sum or the same factor.
        as_a_sum = sum(change.share or 0 for change in inside) / share
        as_a_factor = sum(part.size for part in parts) / step.size
        rest = 1 - max(as_a_sum, as_a_factor)
        error = math.hypot(step.error, *(part.error for part in parts)) / abs(step.size)
        return rest if rest - _ERRORS_TO_CLEAR * error > _LARGE_SHARE else 0.0

    def _testable_part(self, branch: Line) -> Line:
        """Return a branch without the nodes at its two ends that give nothing."""
        for _ in ("from its fork", "from its tip"):
            for skipped in range(_MOST_HOLES + 1):
                if not branch or skipped == _MOST_HOLES:
                    return ()
                if not self.runs.was_tried(branch[0]):
                    self._run(branch[0])
                if self.runs.reading(branch[0]) is not None:
                    break
                branch = branch[1:]
            branch = branch[::-1]
        return branch

    # Words

    def _find_edge(self, line: Line) -> None:
        """Record where a line goes from numbers, at its good end, to a word, at its bad end."""
        from_good = self._good_first(line)
        start = max(at for at, node in enumerate(from_good) if node in self.runs.numeric)
        stop = next(at for at in range(start, len(line)) if from_good[at] in self.runs.words)
        gap = self.open = self.focus = self._good_first(from_good[start : stop + 1])
        self._look_inside(gap)
        confidence = self._confirm_word(from_good[start], from_good[stop])
        if len(gap) == 2:
            self._record_step(gap, confidence)
        else:
            self._record("range", gap, confidence)

    def _confirm_word(self, good: int, bad: int) -> float:
        """Return the confidence that one node gives a word where its neighbour does not, once that is high enough."""
        runs, question = self.runs, self.question
        comes_and_goes = any(runs.numbers_at(node) for node in runs.words)
        if question.deterministic and not comes_and_goes:
            return 1.0
        pairs = [pair for pair in runs.pairs(good, bad) if None not in pair]
        differences = [isinstance(at_bad, str) - isinstance(at_good, str) for at_good, at_bad in pairs]
        is_steady = not comes_and_goes and all(difference > 0 for difference in differences)
        if is_steady and len(differences) >= runs_to_rule_out(1 / 4, question.confidence):
            return 1 - (1 / 4) ** len(differences)  # at one rate for both, a pair has at most that chance
        evidence = evidence_from_signs(differences)
        if evidence < self._enough:
            self._run_pair(good, bad)
        return 1 - 1 / evidence

    # The answer

    def _share(self, older: int, newer: int) -> float | None:
        if self._span is None or not {older, newer} <= self.runs.numeric:
            return None
        whole = self.runs.change(*self._span)
        return self.runs.change(older, newer) / whole if whole else None

    def _record(
        self, kind: Literal["step", "range", "creep"], gap: Line, confidence: float, *, blamed: bool = True
    ) -> None:
        previous, node = gap[0], gap[-1]
        before, after = self.runs.reading(previous), self.runs.reading(node)
        assert before is not None and after is not None
        suspects = [node] if kind == "step" else self.question.lines.brought_by(node, previous)
        share = self._share(previous, node)
        self.changes.append(Change(kind, previous, node, before, after, share, confidence, tuple(suspects), blamed))

    def _settle_blame(self) -> None:
        self.changes.sort(key=lambda change: change.node)
        self.changes = allow_for_reversals(self.changes, self._levels, self.sought / 2)
        if self.question.factor and self._span and self.runs.is_relative:
            good_end = self._good_first(self._span)[0]
            self.changes = allow_for_factor(self.changes, self._levels, good_end, self.question.factor)
