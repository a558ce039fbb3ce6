"""Searches what differs between two images, by laying the bad one's Python packages and variables over the good one."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from matrix_bisect.hunt.candidates import Changes, Mix
from matrix_bisect.hunt.checks import look
from matrix_bisect.hunt.descent import Space
from matrix_bisect.hunt.explanations import as_sentence
from matrix_bisect.hunt.progress import Progress
from matrix_bisect.hunt.subsets import MixSearch
from matrix_bisect.model.events import Event
from matrix_bisect.model.pins import moves, same_pin
from matrix_bisect.model.probe import Judgement, Probe
from matrix_bisect.model.results import Check, Culprit
from matrix_bisect.spaces.pins.space import PinSpace
from matrix_bisect.spaces.suspects import describe_move, differences, some_of
from matrix_bisect.support.errors import InfraError, UsageError

from .layers import Layers, Side, differing_variables, variables_between

# Of hundreds of system packages, these are named first.
_OF_A_GPU = re.compile(r"cuda|cudnn|nccl|cublas|nvidia|tensorrt|nvinfer|oneapi|intel|level-zero|libze|rocm|hip")


@dataclass(frozen=True)
class ContentsOfImages:
    """Two probes that differ in their image alone."""

    good: Probe
    bad: Probe
    subject = "what the two images hold"

    def search(self, progress: Progress) -> Iterator[Space]:
        """Search all that can be carried from one image to the other. Name the rest, if that explains nothing."""
        session = progress.session
        if lack := session.scheduler.executor.lack(self.good.recipe):  # images that are judged by hand run elsewhere
            raise UsageError(lack)
        installed = session.scheduler.prepare([("the good image", self.good), ("the bad image", self.bad)], "install")
        good, bad = Side.of(self.good, installed[0]), Side.of(self.bad, installed[1])
        moved = moves(good.pins, bad.pins)
        carried = [name for name in moved if good.can_take(name, bad, session)]
        try:
            layers, search = _try_layers(progress, Layers(good, bad, carried, differing_variables(good, bad)))
        except InfraError:  # as where nothing can be installed in the image
            _name_the_rest(progress, Layers(good, bad, [], []))
            raise

        if search and search.is_found:
            known = len(progress.culprits)
            yield from layers.spaces(search.failing)
            if _still_fails(progress, search, good, bad, progress.culprits[known:]):
                _name_the_rest(progress, layers)
            return
        lost = [name for name in moved if name not in bad.pins and bad.can_take(name, good, session)]
        if lost:  # nothing can be taken out of an image, so these go into the bad one
            mix = _giving_back(progress, good, bad, lost)
            if mix.is_found:
                yield PinSpace(bad.probe_with(lost, good), bad.pins_with(lost, good), bad.laid_over)
                return
            if "bad" not in _judgements(mix, "good"):  # so they are not cleared
                lost = []
        _name_the_rest(progress, layers, cleared=lost)


def _try_layers(progress: Progress, whole: Layers) -> tuple[Layers, MixSearch | None]:
    """Return the most layers with which the good image could be judged, and the search among them."""
    for layers in whole.and_fewer():
        kinds = " and ".join(layers.kinds)
        which = kinds if layers == whole else f"{kinds}, as far as they fit,"
        search = progress.hunt_mixes(layers.changes(), f"Laying the bad image's {which} over the good one")
        if search.is_found:
            progress.conclude(search)
            return layers, search
        if search.status == "not-reproduced" and _judgements(search, "bad") != {"untestable"}:
            progress.explain(f"The good image passes with the bad one's {which.rstrip(',')}.")
            return layers, search
    if whole.kinds:
        progress.explain(f"The good image could not be judged with the bad one's {' and '.join(whole.kinds)}.")
    return Layers(whole.good, whole.bad, [], []), None


def _judgements(search: MixSearch, end: Literal["good", "bad"]) -> set[Judgement]:
    """Return what was made of the runs at one end. The status does not tell a pass from another failure."""
    hunt = search.hunts[0]
    node = hunt.problem.good if end == "good" else hunt.problem.bad
    return {judged.judgement for trial, judged in hunt.evidence.counted.items() if trial.node == node}


def _giving_back(progress: Progress, good: Side, bad: Side, lost: Sequence[str]) -> MixSearch:
    """Find whether the bad image passes once it has the packages that it lost."""

    def probe(changed: Mix) -> Probe:
        return bad.probe_with(() if changed else lost, good)

    def label(changed: Mix) -> str:
        return "the bad image" if changed else "the bad image + the packages that it lost"

    changes = Changes("side", ["lost packages"], probe, label=label)
    return progress.hunt_mixes(changes, "Giving the bad image the packages that it lost")


def _still_fails(progress: Progress, search: MixSearch, good: Side, bad: Side, culprits: Sequence[Culprit]) -> bool:
    """
    Run the bad image with the culprits put back, and return whether it shows the failure all the same.

    They were found over the good image. The bad one may have a second cause, in what could not be carried over.
    """
    session, settings = progress.session, progress.settings
    pins = [culprit for culprit in culprits if culprit.kind == "pin"]
    packages = [name for culprit in pins for name in (culprit.name, *culprit.moves)]
    variables = [culprit.name for culprit in culprits if culprit.kind == "variable"]
    if not (packages or variables) or settings.judge.takes_measurements or settings.by_hand:
        return False
    if not all(bad.can_take(culprit.name, good, session) for culprit in pins):
        progress.explain("This was seen over the good image. The change cannot be taken back in the bad one.")
        return False

    probe = bad.probe
    if packages:
        probe = bad.probe_with([name for name in packages if bad.can_take(name, good, session)], good)
    probe = variables_between(good, bad, variables, probe).probe(frozenset())
    names = ", ".join(dict.fromkeys([*(culprit.name for culprit in pins), *variables]))
    session.emit(Event("step", f"Putting {names} back in the bad image"))
    seen = look(search.hunts[0], probe, f"the bad image with {names} put back")
    what_it_did = {"good": "was good", "bad": "still fails", "untestable": "could not be judged"}[seen.judgement]
    text = f"with {names} put back, the bad image {what_it_did}"
    if seen.judgement != "good":
        text += f": {seen.outcome.reason}"
    check = Check(kind="undone", candidate="the bad image", judgement=seen.judgement, text=text)
    progress.add_check(check)
    if seen.judgement != "good":
        progress.explain(as_sentence(text), about=check)
        progress.leave_for_last(None)  # a constraint would be tested over the good image
    return seen.judgement == "bad"


def _name_the_rest(progress: Progress, tested: Layers, cleared: Sequence[str] = ()) -> None:
    """Name what differs, apart from the layers that were tested and the packages in `cleared`."""
    good, bad = tested.good, tested.bad
    system = differences(good.contents.system, bad.contents.system)
    suspects = [move for move in system if _OF_A_GPU.search(move)]
    if good.python != bad.python:
        suspects.append(describe_move("Python", good.python, bad.python))
    for name, (before, after) in moves(good.pins, bad.pins).items():
        if name not in (*tested.packages, *cleared):
            suspects.append(describe_move(name, before, after))
    suspects += _same_version_with_other_files(good, bad)
    suspects += [f"${name}" for name in differing_variables(good, bad) if name not in tested.variables]
    suspects += [move for move in system if move not in suspects]
    if suspects:
        progress.explain(f"These differ too, could not be tested apart, and are suspects: {some_of(suspects)}.")
        progress.conclude_without_search("inconclusive", suspects)
    else:
        progress.explain("No package of the system differs, so suspect the files that no package manager lists.")


def _same_version_with_other_files(good: Side, bad: Side) -> list[str]:
    before = good.contents.packages
    suspects = []
    for name, package in sorted(bad.contents.packages.items()):
        is_same_version = good.is_own(name) and bad.is_own(name) and same_pin(good.pins[name], package.version)
        if is_same_version and package != before[name]:
            suspects.append(f"{name} {package.version} (another build)")
        elif is_same_version and package.is_editable:
            suspects.append(f"{name} {package.version} (installed from a folder)")
    return suspects
