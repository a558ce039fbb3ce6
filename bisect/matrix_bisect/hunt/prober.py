"""Runs the probes that one search asks for, and adds their outcomes to its evidence."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from dataclasses import replace

from matrix_bisect.model.probe import Outcome, Probe, Shortcut
from matrix_bisect.model.reason import Reason
from matrix_bisect.runtime.scheduler import Pending, Reuse
from matrix_bisect.runtime.session import Session
from matrix_bisect.store.history import StoredProbe
from matrix_bisect.support.errors import InfraError

from .evidence import Evidence
from .shortcuts import Shortcuts
from .trials import ProbeRequest, Trial

_FAULTS_IN_A_ROW = 3
_PATIENCE = 0.2  # how much longer to wait for the other probes, as a share of the wait for the first


class Prober:
    """The probes of one search that are under way."""

    def __init__(
        self, session: Session, evidence: Evidence, title: str = "", *, scan: bool = False, footprints: bool = False
    ) -> None:
        self.running: dict[Pending, ProbeRequest] = {}
        self._session = session
        self._scheduler = session.scheduler
        self._evidence = evidence
        self._scan = scan
        self._footprints = footprints  # are wanted of the ends
        self._step = self._scheduler.step(evidence.candidates.kind, title)
        self.slots = self._scheduler.executor.slots
        if evidence.judge.takes_measurements:
            self.slots = 1  # runs that are compared must each have the machine to themselves

    @property
    def busy(self) -> list[int]:
        """The node of each probe that is running and still wanted."""
        return [request.node for pending, request in self.running.items() if not pending.control.cancelled.is_set()]

    @property
    def room(self) -> int:
        """How many more probes may start now."""
        limit = min(self.slots, self._evidence.settings.probes_left)
        return max(0, int(limit) - len(self.busy))

    def replay(self) -> None:
        """Add the outcomes that this search had before its run was interrupted, and take up the probes that it left."""
        records = self._scheduler.replayed(self._step)
        left_running = self._scheduler.left_running(self._step)
        if not records and not left_running:
            return
        nodes = {name: node for node, name in enumerate(self._evidence.candidates.names)}
        for record in records:
            if request := _request_for(record.label, record.candidate, nodes):
                self._add(request, record)
        for left in left_running:
            if request := _request_for(left.label, left.candidate, nodes):
                self.start(request)

    def probe_for(self, request: ProbeRequest) -> Probe:
        """Return the probe that a request stands for."""
        probe = self._evidence.candidates.probe_with(request.node, fallback=request.fallback)
        avoid = self._shortcuts_to_avoid(request)
        footprint = "footprint" not in avoid and self._wants_footprint(request, probe)
        return replace(probe, avoid=avoid, footprint=footprint, timed=self._evidence.judge.takes_measurements)

    def start(self, request: ProbeRequest, ahead: Sequence[ProbeRequest] = ()) -> None:
        """Start a probe. Those in `ahead` are prepared while it runs."""
        candidates = self._evidence.candidates
        probe = self.probe_for(request)
        label = candidates.names[request.node]
        earlier = [trial for trial in self._evidence.trials if trial.node == request.node]
        if request.fallback and candidates.fallback:
            probe = replace(probe, candidate=label)
            label += f" ({candidates.fallback.label(request.node)})"
            if not any(trial.fallback for trial in earlier):
                # If the fallback comes to a point that was tried already, there is nothing new to run.
                probe = replace(probe, known_points=tuple({trial.outcome.point.key for trial in earlier}))
        pending = self._scheduler.submit(
            probe,
            label,
            self._step,
            reuse=self._reuse(request, probe, is_first=not earlier),
            cap=self._cap(request),
            describe=self._evidence.judge.describe,
            ahead=[self.probe_for(later) for later in ahead],
        )
        self.running[pending] = request

    def update_caps(self) -> None:
        """Give the running probes the cap that the evidence now allows."""
        for pending, request in self.running.items():
            pending.control.cap = self._cap(request)

    def collect(self) -> None:
        """Wait for a probe to end, and add the outcomes of all that have."""
        began = time.monotonic()
        done = self._scheduler.wait(self.running)
        # Probes that start together end together, and the next round is best chosen knowing them all.
        deadline = time.monotonic() + _PATIENCE * (time.monotonic() - began)
        while done and len(done) < len(self.running) and time.monotonic() < deadline:
            others = [pending for pending in self.running if pending not in done]
            done += self._scheduler.wait(others, deadline - time.monotonic())
        for pending in done:
            self._add(self.running.pop(pending), pending.future.result())

    def cancel(self) -> None:
        """Stop the probes that are still running."""
        self._scheduler.cancel(self.running)
        self.running.clear()

    def _cap(self, request: ProbeRequest) -> float | None:
        if request.full_cap or request.node == self._evidence.problem.good:
            return None
        return self._evidence.short_cap

    def _is_an_end(self, node: int) -> bool:
        return node in (self._evidence.problem.good, self._evidence.problem.bad)

    def _wants_footprint(self, request: ProbeRequest, probe: Probe) -> bool:
        """Return whether a run is recorded. Unless it is asked for, only the first of an end in its set-up is."""
        if probe.measure or probe.server:  # it would disturb the numbers, or miss the code that the server runs
            return False
        trials = self._evidence.trials
        has_run = any(trial.node == request.node and trial.fallback == request.fallback for trial in trials)
        return self._footprints and self._is_an_end(request.node) and (request.recorded or not has_run)

    def _shortcuts_to_avoid(self, request: ProbeRequest) -> tuple[Shortcut, ...]:
        avoided = set(self._evidence.settings.avoided)
        if request.clean:
            avoided |= Shortcuts(self._evidence).forbidden
        # An end that cannot run is reported at once, a scan proves no transition, and timing must be like for like.
        if self._is_an_end(request.node) or self._scan or self._evidence.judge.takes_measurements:
            avoided.add("copied-sources")
        if self._is_an_end(request.node) or self._scan:
            avoided.add("kept-binaries")
        if self._scan:
            avoided.add("lasting-folder")
        return tuple(sorted(avoided))

    def _reuse(self, request: ProbeRequest, probe: Probe, *, is_first: bool) -> Reuse:
        is_recheck = request.fresh or (request.full_cap and not is_first)
        if is_recheck or self._evidence.judge.takes_measurements or "stored-outcome" in probe.avoid:
            return "never"
        if is_first and self._evidence.settings.deterministic:
            return "freely"
        return "once"

    def _add(self, request: ProbeRequest, record: StoredProbe) -> None:
        outcome = record.outcome
        if outcome.kind == "cancelled":
            return
        if outcome.kind in ("infra", "unavailable") and not self._concerns_one_candidate(request, outcome):
            raise InfraError(f"{record.label}: {outcome.reason}")
        trial = Trial(request.node, outcome, request.fallback, record.origin)
        self._evidence.trials.append(trial)
        if not trial.skipped:
            self._evidence.settings.spent[record.origin] += 1
        for note in outcome.notes:
            self._session.note(note)

    def _concerns_one_candidate(self, request: ProbeRequest, fault: Outcome) -> bool:
        """Return whether a fault only makes one candidate untestable, as a damaged file does. Others end the run."""
        if self._is_an_end(request.node) and not request.fallback:
            return False
        recent = self._evidence.trials[1 - _FAULTS_IN_A_ROW :]
        if recent and all(trial.outcome.kind == "infra" for trial in recent):
            return False
        is_rescue = request.fallback and not self._evidence.fallbacks.everywhere
        return is_rescue or fault.code is Reason.BAD_FILE


def _request_for(label: str, candidate: str, nodes: Mapping[str, int]) -> ProbeRequest | None:
    """Return the request that a probe's label stands for. `nodes` has the node of each candidate's name."""
    if label in nodes:
        return ProbeRequest(nodes[label])
    if candidate in nodes:
        return ProbeRequest(nodes[candidate], fallback=True)
    return None
