"""Simulated worlds for the evidence and the proof: outcomes are made up, and no process is started."""

from dataclasses import replace

from matrix_bisect.failures.signature import of_output
from matrix_bisect.hunt.candidates import Candidates
from matrix_bisect.hunt.evidence import Evidence
from matrix_bisect.hunt.judges.failure import FailureJudge
from matrix_bisect.hunt.settings import SearchSettings
from matrix_bisect.hunt.trials import Trial
from matrix_bisect.model.probe import Outcome, Probe
from matrix_bisect.model.recipe import Recipe
from matrix_bisect.model.signature import Signature
from matrix_bisect.search.boundary import Search
from matrix_bisect.search.graph import Graph
from matrix_bisect.spaces.dependency_days import OwnDay

FULL_CAP = 100.0
PROBE = Probe(Recipe(), (("test",),), ".", FULL_CAP)
PASSED = Outcome("pass", ran=True, returncode=0, seconds=1.0, cap=FULL_CAP)
UNBUILT = Outcome("unbuildable", "it does not compile")


def failed(message="RuntimeError: the kernel did not start"):
    found = of_output(1, message, message)
    return replace(PASSED, kind="fail", reason=found.text, signature=found, returncode=1)


def hung(cap):
    return Outcome(
        "hang", "still running", signature=Signature("hang", "still running"), ran=True, seconds=cap, cap=cap
    )


def evidence_of(size, *, has_fallback=False, parents=None, **settings):
    """Return the evidence of a search among `size` candidates after the good end, before any trial."""
    candidates = Candidates.in_line("version", "lib", [str(node) for node in range(size + 1)], lambda node: PROBE)
    if parents:
        candidates = replace(candidates, graph=Graph.walk(size, parents)[0])
    if has_fallback:
        candidates = replace(candidates, fallback=OwnDay(lambda node: PROBE, "day"))
    return Evidence(candidates, SearchSettings(FailureJudge(), **settings))


def add(evidence, *trials):
    """Add trials, each given by the arguments of `Trial`, and weigh them."""
    evidence.trials += [Trial(*trial) for trial in trials]
    evidence.weigh()
    return evidence


def solve(evidence, world, limit=300):
    """Let `world` answer each request of the evidence and the search, and return the answer."""
    evidence.weigh()
    while len(evidence.trials) < limit:
        search = Search(evidence.problem, evidence.observations)
        if evidence.requests:
            request = evidence.requests[0]
        elif answer := search.answer():
            return answer
        elif not evidence.judge.is_ready and evidence.outcomes(evidence.problem.good):
            request = evidence.request(evidence.problem.bad)
        else:
            request = evidence.request(search.propose(1)[0])
        add(evidence, (request.node, world(request), request.fallback))
    return Search(evidence.problem, evidence.observations).give_up()
