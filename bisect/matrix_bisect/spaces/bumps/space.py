"""
Tests whether a culprit commit is guilty through a pin that it moves, and searches inside that pin.

Every probe here is the commit before the culprit, with nothing of the culprit but some of its pins.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from matrix_bisect.hunt.candidates import Changes, Mix
from matrix_bisect.hunt.checks import Seen, look
from matrix_bisect.hunt.descent import Space
from matrix_bisect.hunt.driver import Hunt
from matrix_bisect.hunt.judges.failure import FailureJudge
from matrix_bisect.hunt.progress import Progress
from matrix_bisect.hunt.subsets import MixSearch
from matrix_bisect.model.events import Event
from matrix_bisect.model.pins import Pins, moves, pins_at
from matrix_bisect.model.probe import Probe
from matrix_bisect.model.results import Bump, Check, Culprit
from matrix_bisect.spaces.commits import space as commit_space  # modules, as these lead back to bumps
from matrix_bisect.spaces.commits.history import Commits, short
from matrix_bisect.spaces.commits.known import SourceFinder
from matrix_bisect.spaces.commits.snapshots import copied_commit
from matrix_bisect.spaces.pins import space as pin_space
from matrix_bisect.spaces.pins.changes import PinChanges
from matrix_bisect.support.serial import digest
from matrix_bisect.support.units import count

from .diff import Diff
from .mixes import BumpMixes, with_pins
from .moved import Moved, moved_pins
from .onward import command_with_source
from .written import WrittenVersions

_MOST_NAMED = 3


@dataclass(frozen=True)
class Side:
    """A commit beside the boundary, as it was run."""

    commit: str
    probe: Probe
    pins: Pins

    @classmethod
    def at(cls, hunt: Hunt, node: int) -> Side:
        """Return a node of a finished search."""
        return cls(hunt.name_of(node), hunt.probe_at(node), pins_at(hunt.outcome_at(node).point))


@dataclass(frozen=True)
class Bumps:
    """The pins that a culprit commit moves, which may be none."""

    commits: Commits
    hunt: Hunt  # the search that found it
    parent: Side
    culprit: Side
    fix: bool

    @classmethod
    def of_culprit(cls, commits: Commits, hunt: Hunt) -> Bumps:
        """Return those of the commit that a search has just found."""
        boundary = hunt.boundary
        return cls(commits, hunt, Side.at(hunt, boundary.previous), Side.at(hunt, boundary.culprit), boundary.fix)

    @property
    def subject(self) -> str:
        """Words for it in a message."""
        return f"the pins that {short(self.culprit.commit)} moves"

    def search(self, progress: Progress) -> Iterator[Space]:
        """Find which of the pins make the difference, if any do, and go on inside each of them."""
        if copied := self._copied_commits():
            progress.session.note(f"{short(self.culprit.commit)} is a snapshot, so what it copies was searched")
            yield self._between(self.commits, *copied)
            return

        mixes = self._read(progress)
        if not mixes.names or not self._pins_alone_do_it(progress, mixes):
            return
        search = None
        if len(mixes.names) > 1 or mixes.packages:
            title = f"Searching {count(len(mixes.names), 'pin')} that {short(self.culprit.commit)} moves"
            search = progress.hunt_mixes(self._changes(mixes), title)
            if not search.is_found:
                progress.conclude(search)
                return
        yield from self._follow(progress, mixes, search)
        if search and not progress.settings.by_hand:
            self._try_the_other_pins(progress, mixes, search)
        self._explain_reversal(progress)

    def _copied_commits(self) -> tuple[str, str] | None:
        """Return the commits that the two sides are snapshots of, if they are."""
        old, new = (copied_commit(self.commits.repository, side.commit) for side in (self.parent, self.culprit))
        return (old, new) if old and new and old != new else None

    def _read(self, progress: Progress) -> BumpMixes:
        """Return what the culprit moves."""
        session, base = progress.session, self.parent.probe.with_edits()
        diff = Diff(self.commits.repository, self.parent.commit, self.culprit.commit)
        packages = self._packages(progress, diff, base)
        new_pins = {name: self.culprit.pins.get(name, "") for name in packages.moved} if packages else {}
        folder = self.commits.folder
        others = moved_pins(diff, folder or ".", new_pins, SourceFinder(progress), session.scheduler.job())
        if others and folder is None:
            progress.explain(
                f"{short(self.culprit.commit)} moves {_listed([one.name for one in others])}. That could not be "
                f"tested apart, as the project fetches {self.commits.name} by itself."
            )
            others = []
        return BumpMixes(base, packages, others, self.fix)

    def _packages(self, progress: Progress, diff: Diff, base: Probe) -> PinChanges | None:
        """Return the installed packages that the culprit moves. Whatever file declares them, both sides show them."""
        old, new = self.parent.pins, self.culprit.pins
        if not moves(old, new) or not diff.declares_any(moves(old, new)):
            return None
        scheduler = progress.session.scheduler
        if base.recipe.setup:  # what that installs is not ours to pin
            sides = scheduler.prepare([(side.commit, side.probe) for side in (self.parent, self.culprit)])
            old, new = (pins_at(side.point) for side in sides)
            if not moves(old, new):
                return None
        good, bad = (new, old) if self.fix else (old, new)
        probes = [("the good pins", with_pins(base, good)), ("the bad pins", with_pins(base, bad))]
        with_good, with_bad = scheduler.prepare(probes, "install")
        return PinChanges(base, good, bad, with_good.packages, with_bad.packages)

    def _pins_alone_do_it(self, progress: Progress, mixes: BumpMixes) -> bool:
        """Run the parent with all the new pins, and record what that showed. Return whether it is like the culprit."""
        parent, names = short(self.commits.parent(self.culprit.commit, self.parent.commit)), _listed(mixes.names)
        new = f"the new {names}" if len(mixes.names) <= _MOST_NAMED else f"the {len(mixes.names)} new pins"
        progress.session.emit(Event("step", f"Testing {parent} with only {new}"))
        label = f"the parent of {short(self.culprit.commit)} with its pins"
        seen = look(self.hunt, mixes.with_all_new(), label)
        is_like_the_culprit = seen.judgement == ("good" if self.fix else "bad")
        text = f"{parent} with only {new} {_what_it_did(seen)}"
        check = Check(kind="bump", candidate=self.parent.commit, judgement=seen.judgement, text=text)
        progress.add_check(check)
        if not is_like_the_culprit:
            sentence = f"{short(self.culprit.commit)} moves {names}, but {text}. So nothing inside is blamed."
            if self._may_be_reworded(seen):
                sentence += " If that is the same failure in other words, give a --match that fits both."
            progress.explain(sentence, about=check)
        return is_like_the_culprit

    def _may_be_reworded(self, seen: Seen) -> bool:
        """Return whether a run was set aside for failing in another way, which --match could overrule."""
        hunts_a_failure = isinstance(self.hunt.evidence.judge, FailureJudge)
        return hunts_a_failure and seen.judgement == "untestable" and seen.outcome.kind == "fail"

    def _changes(self, mixes: BumpMixes) -> Changes:
        def label(mix: Mix) -> str:
            new = [name for name in mixes.names if mixes.is_new(name, mix)]
            text = f"the parent of {short(self.culprit.commit)} + {_listed(new) or 'nothing'}"
            if len(new) > _MOST_NAMED:  # two mixes may differ only in the pins that are not named
                text += f" [{digest(new)[:4]}]"
            return text

        return Changes("pin", mixes.names, mixes.probe, mixes.packages.needs if mixes.packages else {}, label)

    def _follow(self, progress: Progress, mixes: BumpMixes, search: MixSearch | None) -> Iterator[Space]:
        """Record the guilty pins, and give what lies inside each. The other guilty pins stay as they fail."""
        failing = search.failing if search else frozenset(mixes.names)
        packages: list[Culprit] = []
        if search and mixes.packages:
            groups = [group for group in search.kept if group <= mixes.packages.moved.keys()]
            packages = pin_space.guilty_pins(mixes.packages, search, groups)
        if search:
            progress.conclude(search, [_reversed(one) if self.fix else one for one in packages], fix=self.fix)

        for moved in mixes.others:
            if moved.name in failing:
                yield from self._inside(progress, moved, mixes.probe(failing, leaving=moved))
        if packages:
            changes = mixes.packages_at(failing, [culprit.name for culprit in packages])
            yield from pin_space.inside_pins(changes, failing, packages)

    def _inside(self, progress: Progress, moved: Moved, base: Probe) -> Iterator[Space]:
        """Give the commits that a submodule or a word has moved over. If they are nowhere, say how to go on."""
        kind = "submodule" if moved.is_submodule else "file"
        bump = Bump(commit=self.culprit.commit, kind=kind, path=moved.path, previous=moved.old, value=moved.new)
        if moved.package:
            progress.add_bump(bump)
            yield WrittenVersions(moved, base, self.fix)
            return
        inside = moved.inside
        if inside is None:
            progress.add_bump(replace(bump, deeper=command_with_source(progress)))
            progress.explain(f"What matters is {moved.old} → {moved.new} in {moved.path}, and no --source has both.")
            return
        progress.add_bump(bump)
        if inside.source:
            SourceFinder(progress).mark_as_used(inside.source.known)

        def probe(commit: str) -> Probe:
            return base.with_edits(*moved.edits_for(commit))

        folder = moved.edits[0].path if moved.is_submodule else None
        commits = Commits(inside.repository, moved.inner_name, probe, self.commits.first_parent, folder=folder)
        yield self._between(commits, inside.old, inside.new)

    def _between(self, commits: Commits, old: str, new: str) -> Space:
        good, bad = (new, old) if self.fix else (old, new)
        return commit_space.CommitSpace(commits, good, bad, self.fix)

    def _try_the_other_pins(self, progress: Progress, mixes: BumpMixes, search: MixSearch) -> None:
        """Say so where the pin that was blamed is not the only one that fails by itself."""
        rest = search.without_first_culprit()
        if not rest:
            return
        blamed, commit = _listed(sorted(search.kept[0])), short(self.culprit.commit)
        if look(self.hunt, mixes.probe(rest), f"the pins of {commit} without {blamed}").judgement == "bad":
            progress.explain(f"Beside {blamed}, another pin of {commit} matters too, which was not followed.")

    def _explain_reversal(self, progress: Progress) -> None:
        """Say so where the pin has gone back, or to another branch, and so leaves the inner culprit behind."""
        inner = [culprit for culprit in progress.culprits if culprit.inside == self.culprit.commit]
        left_behind = [culprit for culprit in inner if (culprit.direction == "fixed") != self.fix]
        if left_behind:
            role = "broke" if self.fix else "had fixed"
            progress.explain(f"The new pin of {short(self.culprit.commit)} lacks {left_behind[-1]}, which {role} it.")


def _reversed(pin: Culprit) -> Culprit:
    """Return a pin as a fix moves it: from the bad version to the good one."""
    moved_too = {name: (bad, good) for name, (good, bad) in pin.moves.items()}
    return replace(pin, value=pin.previous, previous=pin.value, moves=moved_too)


def _what_it_did(seen: Seen) -> str:
    if seen.judgement != "untestable":
        return f"was {seen.judgement}"
    if seen.outcome.ran or seen.outcome.kind == "cancelled":
        return f"could not be judged: {seen.outcome.reason.rstrip('.')}"
    return f"could not be built or installed: {seen.outcome.reason.rstrip('.')}"


def _listed(names: Sequence[str]) -> str:
    if len(names) <= _MOST_NAMED:
        return ", ".join(names)
    return f"{', '.join(names[:_MOST_NAMED])} and {len(names) - _MOST_NAMED} more"
