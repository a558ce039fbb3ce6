"""Single questions about an answer, each settled by running one probe, as often as it takes."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Literal

from matrix_bisect.failures.signature import same_failure
from matrix_bisect.model.probe import FAILURES, Judgement, Outcome, Probe, Signature
from matrix_bisect.runtime.scheduler import usable
from matrix_bisect.runtime.session import Session
from matrix_bisect.search.rates import passes_beyond_luck

from .by_hand import MarkedEvidence, marked_outcome
from .candidates import Candidates
from .driver import Hunt
from .evidence import Evidence
from .fallbacks import STEADY_PASSES
from .prober import Prober
from .settings import SearchSettings
from .trials import ProbeRequest, Trial

_HIGHEST_RATE = 0.95  # so that no single run settles it
_MOST_RUNS = 60
# For a failure that has so far come in every run on the bad side, and in none on the good side:
_RATE_OF_A_FLAKY_BUG = 2 / 3
_RATE_OF_GLITCHES = 1 / 10


@dataclass(frozen=True)
class Seen:
    """What a probe showed, and its last outcome."""

    judgement: Judgement
    outcome: Outcome

    @property
    def ends_the_failure(self) -> bool:
        """Whether the command ran without the hunted failure, even if it failed in another way."""
        return self.outcome.ran and self.judgement != "bad"


class Repeats:
    """Runs one probe again and again, and judges it."""

    def __init__(self, session: Session, settings: SearchSettings, probe: Probe, label: str) -> None:
        self._session = session
        evidence_class = MarkedEvidence if settings.by_hand else Evidence
        self._evidence = evidence_class(Candidates.in_line("check", "", [label], lambda _: probe), settings)
        self._prober = Prober(session, self._evidence)
        # No proof follows these runs, and nobody can vouch that a user's own build command notices every change.
        sources = (probe.recipe.project, probe.recipe.dependency)
        self._needs_a_clean_build = any(source and source.build and source.build.command for source in sources)

    @property
    def last_outcome(self) -> Outcome | None:
        """The outcome of the last run, if the budget allowed any."""
        trials = self._evidence.trials
        return trials[-1].outcome if trials else None

    @property
    def has_passed(self) -> bool:
        """Whether any run was good."""
        return bool(self._evidence.judged_as("good"))

    def until_it_passed(self, times: int) -> Judgement:
        """
        Return "good" after this many passes in a row, or else the judgement that broke the row.

        One failure of another kind may be a glitch. It is forgiven, at the price of twice as many passes.
        """
        evidence = self._evidence
        while True:
            judgements = [judgement for _, judgement in evidence.observations]
            others = evidence.judged_as("untestable")
            is_forgiven = len(others) == 1 and others[0].outcome.kind == "fail" and not evidence.settings.deterministic
            if "bad" in judgements:
                return "bad"
            if "untestable" in judgements and not is_forgiven:
                return "untestable"
            if judgements.count("good") >= times * (1 + is_forgiven):
                return "good"
            if self._run_once() is None:
                return "untestable"

    def until_one_rate_wins(self, bad_rate: float, good_rate: float) -> Judgement:
        """Where both sides fail at times, run until one of their two rates is far likelier than the other."""
        enough = 1 / (1 - self._evidence.settings.confidence)
        while True:
            seen = Counter(judgement for _, judgement in self._evidence.observations)
            # The odds that the probe is on the bad side:
            odds = (bad_rate / good_rate) ** seen["bad"] * ((1 - bad_rate) / (1 - good_rate)) ** seen["good"]
            if odds >= enough:
                return "bad"
            if odds <= 1 / enough:
                return "good"
            if seen["untestable"] or seen.total() >= _MOST_RUNS or self._run_once() is None:
                return "untestable"

    def _run_once(self) -> Judgement | None:
        """Run the probe once more, and return its judgement. Return None if the budget is spent."""
        evidence, prober = self._evidence, self._prober
        known = len(evidence.trials)
        if evidence.settings.by_hand:
            probe, label = evidence.candidates.probe(0), evidence.candidates.names[0]
            evidence.trials.append(
                Trial(0, marked_outcome(self._session, evidence.settings, probe, label, after=known))
            )
        while len(evidence.trials) == known:
            if self._session.scheduler.out_of_time or not (prober.running or prober.room):
                prober.cancel()
                return None
            if not prober.running:
                prober.start(ProbeRequest(0, full_cap=True, clean=self._needs_a_clean_build, fresh=True))
            prober.collect()
        evidence.weigh()
        return evidence.judgement_of(evidence.trials[-1]).judgement


def look(hunt: Hunt, probe: Probe, label: str, *, decisive: bool = False) -> Seen:
    """
    Judge a probe as a finished search would. It is good once a failure at the rate seen would have shown.

    A `decisive` run is one that will blame or clear a candidate, so a single pass is not enough.
    """
    repeats = Repeats(hunt.session, hunt.settings, probe, label)
    bad_rate = hunt.answer.failure_rate or 1.0
    good_rate = _rate_on_the_good_side(hunt)
    if 0 < good_rate < bad_rate:
        judgement = repeats.until_one_rate_wins(min(bad_rate, _HIGHEST_RATE), min(good_rate, _HIGHEST_RATE / 2))
    else:
        judgement = repeats.until_it_passed(_passes_needed(hunt, decisive=decisive))
        if judgement == "bad" and repeats.has_passed and bad_rate == 1:
            # The failure has looked steady. Either it is not, or this one was a glitch.
            judgement = repeats.until_one_rate_wins(_RATE_OF_A_FLAKY_BUG, _RATE_OF_GLITCHES)
    outcome = repeats.last_outcome
    if outcome is None:
        return Seen("untestable", Outcome("cancelled", "no probe was left for it"))
    if hunt.evidence.any_failure_is_bad and outcome.kind in FAILURES:
        judgement = hunt.evidence.judge_outcome(outcome).judgement
    return Seen(judgement, outcome)


def _passes_needed(hunt: Hunt, *, decisive: bool) -> int:
    """Return how many passes in a row show that a search's failure is absent."""
    settings = hunt.settings
    if settings.deterministic:
        return 1
    is_flaky = 0 < (hunt.answer.failure_rate or 1) < 1
    if is_flaky and hunt.answer.nodes:
        failed, passed = hunt.search.runs_on_bad_side(hunt.answer.nodes[0])
        return min(passes_beyond_luck(failed, passed, settings.confidence), _MOST_RUNS)
    return STEADY_PASSES if decisive else settings.passes_to_rule_out(hunt.answer.failure_rate)


def passes_like_a_probe(hunt: Hunt, node: int) -> bool:
    """Return whether a candidate that a finished search left out passes. A hang gets the search's short cap."""
    probe = hunt.probe_at(node)
    probe = replace(probe, timeout=hunt.evidence.short_cap or probe.timeout)
    return look(hunt, probe, hunt.name_of(node), decisive=True).judgement == "good"


def still_stands(hunt: Hunt, side: Literal["good", "bad"]) -> bool:
    """Run one side of a search's boundary once more, and return whether it holds. If not, the search has gone on."""
    boundary = hunt.boundary
    node = boundary.good if side == "good" else boundary.bad
    repeats = Repeats(hunt.session, hunt.settings, hunt.probe_at(node), hunt.name_of(node))
    repeats.until_it_passed(1)
    outcome = repeats.last_outcome
    if outcome is None or hunt.evidence.judge_outcome(outcome).judgement == side:
        return True
    hunt.run_again_from(node)
    return hunt.is_found and hunt.boundary == boundary


def run_once(session: Session, settings: SearchSettings, probe: Probe, label: str) -> Outcome:
    """Run a probe before a search, which will count the outcome as one of its own if it can."""
    if settings.by_hand:
        return marked_outcome(session, settings, probe, label)
    (outcome,) = session.scheduler.run_all([(label, probe)], session.scheduler.step("ends"))
    settings.spent["run"] += 1
    return usable(outcome)


def _rate_on_the_good_side(hunt: Hunt) -> float:
    """Return the share of the runs on the good side of the culprit that failed all the same."""
    if not hunt.is_found:
        return 0.0
    search = hunt.search
    failures = runs = 0
    for node in search.tested - search.superseded:
        has_the_culprit = search.graph.ancestors(node)[hunt.boundary.culprit]
        if has_the_culprit == hunt.candidates.fix:
            failures += search.fails[node]
            runs += search.fails[node] + search.passes[node]
    return failures / max(1, runs)


def new_failures(outcome: Outcome, at_the_good_end: Outcome | None) -> list[Signature]:
    """Return an outcome's failures, less those that the good end has too."""
    if outcome.kind not in FAILURES:
        return []
    known = at_the_good_end.signatures if at_the_good_end else []
    return [found for found in outcome.signatures if not any(same_failure(found, other) for other in known)]


def fails_like(outcome: Outcome, other: Outcome) -> bool:
    """Return whether an outcome is a failure, and has none that the other lacks."""
    return outcome.kind in FAILURES and not new_failures(outcome, other)


def middle_of_widest_gap(hunt: Hunt) -> int | None:
    """Return the candidate after the culprit, or after a range, that is furthest from any that was tried."""
    graph, culprit = hunt.candidates.graph, hunt.answer.nodes[-1]
    line = [hunt.problem.new]  # back to the culprit, along first parents
    while line[-1] > culprit and graph.parents[line[-1]]:
        line.append(graph.parents[line[-1]][0])
    tried = {trial.node for trial in hunt.evidence.trials} | {line[-1], *hunt.candidates.unusable}
    marks = [at for at, node in enumerate(line) if node in tried]
    start, end = max(pairwise(marks), key=lambda gap: gap[1] - gap[0], default=(0, 0))
    middle = line[(start + end) // 2]
    if end - start > 1 and graph.ancestors(middle)[culprit]:
        return middle
    return None
