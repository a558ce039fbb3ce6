"""What a descent has established so far. Spaces start their searches here, and record what each level showed."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from matrix_bisect.model.events import Event
from matrix_bisect.model.probe import Outcome
from matrix_bisect.model.results import Bump, Check, Culprit, RunResult, RunStatus
from matrix_bisect.runtime.session import Session

from .answer import Record, build_result
from .by_hand import HuntByHand
from .candidates import Candidates, Changes
from .clues import Clues, Functions
from .conclusion import Conclusion, conclude_hunt, conclude_mixes, summarise
from .driver import Hunt, StopRule
from .earlier import EarlierRun
from .fallbacks import USUAL_RULES, FallbackRules
from .judges.base import Judge
from .judges.failure import FailureJudge
from .judges.number import MetricJudge
from .measured.driver import MeasuredHunt
from .measured.each_step import StepsOfSpace
from .settings import SearchSettings
from .subsets import MixSearch

if TYPE_CHECKING:
    from .descent import Space

MOST_CAUSES = 5


@dataclass(frozen=True)
class _Later:
    """What lies inside a culprit commit, with the cause and the judge that the commit was found for."""

    commit: str
    space: Space
    cause: int
    judge: Judge


class Progress:
    """
    The levels of one descent, and its remarks. It can be read as a result at any moment.

    Only its own methods change what it holds. `on_culprit` is called whenever a level has found one.
    """

    def __init__(
        self, session: Session, settings: SearchSettings, on_culprit: Callable[[Progress], None] | None = None
    ) -> None:
        self.session = session
        self.settings = settings
        self._on_culprit = on_culprit
        self._record = Record()
        self._cause = 1  # the number of the cause that is being followed
        self._causes = 1  # how many have been followed
        self._later: list[_Later] = []
        self.bump_followed = ""  # the culprit commit inside whose pins the search now is
        self._first_judge: Judge | None = None  # kept while another failure is hunted
        self._under_way: Hunt | MixSearch | None = None  # the search that has not been concluded
        self._last_step: Space | None = None
        self._earlier = list(settings.earlier)  # the runs of the levels above, for the cause that is being followed
        self._steps = StepsOfSpace()  # of the space that is being searched

    # What is known

    @property
    def record(self) -> Record:
        """All that has been recorded, as a frozen value."""
        return self._record

    @property
    def culprits(self) -> list[Culprit]:
        """The culprits so far, widest first."""
        return self._record.culprits

    @property
    def status(self) -> RunStatus:
        """The status of the whole answer."""
        return self._record.status

    @property
    def outcomes(self) -> list[Outcome]:
        """The outcomes of all its searches."""
        return [trial.outcome for hunt in self._record.hunts for trial in hunt.evidence.trials]

    @property
    def may_follow_another_cause(self) -> bool:
        """Whether few enough causes have been followed."""
        return self._causes < MOST_CAUSES

    @property
    def follows_other_failures(self) -> bool:
        """Whether a second failure is part of the question. It is not where the user has said which matters."""
        options = self.session.options
        is_narrowed = options.match or options.test or options.compare or self.settings.judge.takes_measurements
        return self.settings.is_users_command and not is_narrowed and self.may_follow_another_cause

    @property
    def last_step(self) -> Space | None:
        """What is to be searched once the descent has ended, such as a way around the culprit."""
        return self._last_step

    @property
    def first_judge(self) -> Judge:
        """The judge of the first failure that was hunted."""
        return self._first_judge or self.settings.judge

    def result(self) -> RunResult:
        """Return the answer of a descent that has ended."""
        return build_result(self._record, self.settings, self.first_judge)

    def result_so_far(self) -> RunResult:
        """Return the answer of a descent that was cut short, with the search that was under way."""
        result = self.result()
        if self._under_way is None or not self._record.hunts:
            return result
        level = summarise(self._record.hunts[-1])
        candidates = level.candidates
        if isinstance(self._under_way, MixSearch):
            candidates = tuple(self._under_way.left())
        return replace(result, levels=(*result.levels, level), candidates=candidates)

    # Searching

    def search_for_each_step(self, space: Space) -> Iterator[Space]:
        """Search a space, and give the spaces inside it. Where a number has several steps, do so for each."""
        outer, steps = self._steps, StepsOfSpace()
        self._steps = steps
        try:
            yield from space.search(self) or ()
            while steps.take_next():
                with self.another_cause():
                    yield from space.search(self) or ()
                self.leave_for_last(None)  # a way around one step does not mend the others
        finally:
            self._steps = outer

    def hunt(
        self,
        candidates: Candidates,
        title: str = "",
        *,
        stop: StopRule | None = None,
        may_scan: bool = True,
        pauses: bool = False,
        fallback_rules: FallbackRules = USUAL_RULES,
    ) -> Hunt:
        """
        Search some candidates, and return the finished search.

        --scan applies to the first level only. A search with a `stop` rule is a side question, and never scans.
        """
        is_main_question = stop is None
        hunt = self._start(
            candidates,
            is_main_question=is_main_question,
            title=title,
            scan=self.session.options.scan and may_scan and is_main_question and not self.culprits,
            checks_ends=self._is_at_the_users_ends and is_main_question,
            pauses=pauses and isinstance(self.settings.judge, FailureJudge) and not self.settings.by_hand,
            fallback_rules=fallback_rules,
        )
        self._under_way = hunt
        hunt.run(stop)
        return hunt

    def hunt_mixes(self, changes: Changes, title: str) -> MixSearch:
        """Search the mixes of some changes, and return the finished search."""

        def start_hunt(candidates: Candidates) -> Hunt:
            return self._start(candidates, checks_ends=self._is_at_the_users_ends)

        self.session.emit(Event("step", title))
        search = self._under_way = MixSearch(changes, start_hunt, self._clues_from_above())
        search.run()
        return search

    @contextlib.contextmanager
    def another_cause(self, judge: Judge | None = None) -> Iterator[None]:
        """Follow one more cause: of the same failure, or of the one that another judge hunts."""
        earlier = self.settings.judge
        self._first_judge = self._first_judge or earlier
        self._causes += 1
        self._cause = self._causes
        self.settings.judge = judge or earlier
        earlier_runs, self._earlier = self._earlier, []  # another cause has a rate of its own
        try:
            yield
        finally:
            self.settings.judge = earlier
            self._earlier = earlier_runs

    def look_inside_later(self, commit: str, space: Space) -> None:
        """Keep what lies inside a culprit commit, until the wider levels have named all their causes."""
        # A judge of numbers is about to turn to the next step.
        self._later.append(_Later(commit, space, self._cause, copy.copy(self.settings.judge)))

    def insides_of_commits(self) -> Iterator[Space]:
        """Yield each space that was kept for later. Until the next, the search is back at that commit's cause."""
        while self._later:
            later = self._later.pop(0)
            if not any(culprit.value == later.commit for culprit in self.culprits):
                continue  # it has been acquitted
            judge, cause, last_step = self.settings.judge, self._cause, self._last_step
            self._first_judge = self._first_judge or judge
            self.settings.judge, self._cause, self.bump_followed = later.judge, later.cause, later.commit
            yield later.space
            # A way around a release would be tested at the commit before the bump, which is not the user's bad end.
            self.settings.judge, self._cause, self._last_step, self.bump_followed = judge, cause, last_step, ""

    def leave_for_last(self, step: Space | None) -> None:
        """Name the last step, in place of any that was named before. None takes it back."""
        self._last_step = step

    def judge_by(self, judge: Judge) -> None:
        """Hunt what this judge takes as bad, from now on."""
        self._earlier = []
        self.settings.judge = judge

    def start_over(self) -> None:
        """Forget searches that found nothing, so that others can take their place."""
        self._record = Record(environment=self._record.environment)
        self.settings.judge = self.settings.judge.afresh()

    # Recording

    def conclude(self, search: Hunt | MixSearch, culprits: Sequence[Culprit] = (), *, fix: bool = False) -> Conclusion:
        """
        End a level with the culprits that its search found. A deeper level with none leaves the answer as it is.

        `fix` is for a search among mixes, which cannot tell by itself that its culprits mend the failure.
        """
        is_deeper = bool(self.culprits)
        if isinstance(search, MixSearch):
            conclusion = conclude_mixes(search, is_deeper=is_deeper)
        else:
            conclusion = conclude_hunt(search, is_deeper=is_deeper)
            self._note_fallbacks(search)
        first = search.hunts[0] if isinstance(search, MixSearch) else search
        if isinstance(first, MeasuredHunt) and first.step_number:
            conclusion = replace(conclusion, level=None)  # it was recorded with its first step
        conclusion = replace(conclusion, fix=conclusion.fix or fix, is_in_a_bump=bool(self.bump_followed))
        described = tuple(self._described(first.with_numbers(culprit), fix=conclusion.fix) for culprit in culprits)
        conclusion = replace(conclusion, culprits=described, cause=self._cause)
        self._add_conclusion(conclusion)
        if self.settings.by_hand:
            self._begin_next_level(search.hunts if isinstance(search, MixSearch) else [search])
        if described:
            self._earlier += _runs_by_side(search)
        for culprit in described:
            self.session.emit(Event("found", str(culprit), status=culprit.kind))
        if described and self._on_culprit:
            self._on_culprit(self)
        return conclusion

    def conclude_without_search(self, status: RunStatus, candidates: Sequence[str] = (), *, fix: bool = False) -> None:
        """Set the status and the candidates of the answer. The status does not change once there is a culprit."""
        is_deeper = bool(self.culprits)
        self._add_conclusion(Conclusion(status=status, candidates=tuple(candidates), fix=fix, is_deeper=is_deeper))

    def explain(self, sentence: str, *, first: bool = False, about: Check | None = None) -> None:
        """Add a sentence to the reason of the answer. `about` is the check whose result it tells."""
        if about:
            self._record = replace(self._record, told=(*self._record.told, (sentence, about)))
        reasons = self._record.reasons
        reasons = (sentence, *reasons) if first else (*reasons, sentence)
        self._record = replace(self._record, reasons=reasons)

    def take_back(self, sentences: Collection[str]) -> None:
        """Remove sentences that a later search has outdated."""
        reasons = tuple(sentence for sentence in self._record.reasons if sentence not in sentences)
        self._record = replace(self._record, reasons=reasons)

    def acquit(self, innocent: Collection[Culprit]) -> None:
        """Remove culprits that a deeper search has cleared, or could not confirm."""
        conclusions = []
        for conclusion in self._record.conclusions:
            culprits = tuple(culprit for culprit in conclusion.culprits if culprit not in innocent)
            conclusions.append(replace(conclusion, culprits=culprits))
        self._record = replace(self._record, conclusions=tuple(conclusions))

    def add_check(self, check: Check) -> None:
        """Add a run that was made to confirm the answer. It replaces an earlier one that showed the same."""
        others = [other for other in self._record.checks if (other.kind, other.text) != (check.kind, check.text)]
        self._record = replace(self._record, checks=(*others, check))

    def add_bump(self, bump: Bump) -> None:
        """Add a pin through which a culprit commit is guilty."""
        self._record = replace(self._record, bumps=(*self._record.bumps, bump))

    def advise(self, *, constraint: str | None = None, latest: str = "") -> None:
        """Add a requirement that avoids the failure, or what is known of the newest release."""
        record = self._record
        self._record = replace(record, constraint=constraint or record.constraint, latest=latest or record.latest)

    def describe_environment(self, outcomes: Iterable[Outcome]) -> None:
        """Say once what was made of the project's declarations, from the first outcome that tells."""
        summaries = [outcome.chosen.summary for outcome in outcomes if outcome.chosen.summary]
        if self._record.environment or not summaries:
            return
        self._record = replace(self._record, environment=summaries[0])
        self.session.note(
            f"environment: {summaries[0]} (--group, --extra, --python and --project-env choose otherwise)"
        )

    @property
    def _is_at_the_users_ends(self) -> bool:
        return self.settings.is_users_command and not self._record.conclusions

    def _start(self, candidates: Candidates, *, is_main_question: bool = True, **options: Any) -> Hunt:
        """Return a search of the kind that the judge calls for. A side question about a known step is a plain one."""
        if self.settings.by_hand:
            return self._add(HuntByHand(self.session, self.settings, candidates, **options))
        judge = self.settings.judge
        if not isinstance(judge, MetricJudge) or (judge.target and not is_main_question):
            earlier_runs = [*self._earlier_runs(), *self._flaky_runs_among(candidates)]
            return self._add(Hunt(self.session, self.settings, candidates, earlier=earlier_runs, **options))
        if earlier := self._steps.earlier_search_of(candidates):
            return earlier
        hunt = MeasuredHunt(self.session, self.settings, candidates, **options)
        self._steps.add(hunt)
        return self._add(hunt)

    def _earlier_runs(self) -> list[EarlierRun]:
        """Return the runs that tell a new search how steady its failure is."""
        under_way = self._under_way
        if isinstance(under_way, MixSearch):
            return self._earlier + _runs_by_side(under_way)
        if under_way and under_way.is_found:
            return []  # a search beside a culprit, and not inside it, may be for another cause
        return list(self._earlier)

    def _flaky_runs_among(self, candidates: Candidates) -> list[EarlierRun]:
        """Return the runs of each search on the same level that saw the same failure come and go."""
        runs = []
        for hunt in self._record.hunts:
            is_same_level = (hunt.candidates.kind, hunt.candidates.name) == (candidates.kind, candidates.name)
            has_sides = hunt.answer.status in ("found", "range")
            if (
                is_same_level
                and has_sides
                and hunt.evidence.judge is self.settings.judge
                and hunt.search.has_seen_a_flake
            ):
                runs += hunt.runs_by_side()
        return runs

    def _clues_from_above(self) -> Clues:
        footprints = [run.footprint for run in self._earlier if run.footprint]
        return Clues.of(self.settings.suspects, footprints, Functions())

    def _add(self, hunt: Hunt) -> Hunt:
        self._record = replace(self._record, hunts=(*self._record.hunts, hunt))
        return hunt

    def _add_conclusion(self, conclusion: Conclusion) -> None:
        record = self._record
        self._under_way = None
        self._record = replace(
            record,
            conclusions=(*record.conclusions, conclusion),
            reasons=record.reasons + conclusion.reasons,
            checks=record.checks + conclusion.checks,
        )

    def _begin_next_level(self, hunts: Sequence[Hunt]) -> None:
        """Tie all that follows to the answers of these searches, which change if a mark is taken back."""
        marks = self.session.marks
        marks.go_deeper([hunt.name_of(node) for hunt in hunts for node in hunt.answer.nodes])
        self.session.scheduler.branch(marks.level)

    def _described(self, culprit: Culprit, *, fix: bool) -> Culprit:
        """Return a culprit with its direction, the number of its cause, and its failure."""
        judge = self.settings.judge
        failure = ""
        if isinstance(judge, FailureJudge) and judge.targets:
            failure = judge.targets[0].test or judge.targets[0].text
        culprit = replace(culprit, inside=self.bump_followed)
        return replace(culprit, direction="fixed" if fix else "introduced", cause=self._cause, failure=failure)

    def _note_fallbacks(self, hunt: Hunt) -> None:
        fallback = hunt.candidates.fallback
        if fallback is None:
            return
        rescued = sorted({trial.node for trial in hunt.evidence.counted if trial.fallback})
        if hunt.evidence.fallbacks.everywhere:
            self.session.note(fallback.note_for_all())
        elif rescued:
            self.session.note(fallback.note_for([hunt.name_of(node) for node in rescued]))


def _runs_by_side(search: Hunt | MixSearch) -> list[EarlierRun]:
    """Return the runs of each hunt that has found its culprit. Measurements have no rate of failure."""
    runs = []
    for hunt in search.hunts if isinstance(search, MixSearch) else [search]:
        if hunt.is_found and not hunt.evidence.judge.takes_measurements:
            runs += hunt.runs_by_side()
    return runs
