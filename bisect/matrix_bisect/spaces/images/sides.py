"""Finds which matters where both the image and the code have changed."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace

from matrix_bisect.hunt.candidates import Changes, Mix
from matrix_bisect.hunt.descent import Space
from matrix_bisect.hunt.progress import Progress
from matrix_bisect.model.probe import Probe

from .space import ImageSpace

CODE, IMAGE = "code", "image"


@dataclass(frozen=True)
class CodeAndImage:
    """Two ends that differ in both. Each pair holds the good end's value, and then the bad end's."""

    code: tuple[Probe, Probe]  # in any image
    images: tuple[str, str]
    inside_the_code: Callable[
        [str], Iterable[Space]
    ]  # gives the spaces between the two states of the code, in an image
    subject = "the code and the image"

    def search(self, progress: Progress) -> Iterator[Space]:
        """Find which of the two matters, and then search inside it."""
        changes = Changes("side", [CODE, IMAGE], self._probe)
        search = progress.hunt_mixes(changes, "Finding what matters: the code, or the image")
        progress.conclude(search)
        if not search.is_found:
            return
        failing = search.failing
        if len(failing) == 1:
            progress.session.note(f"only the change to the {min(failing)} matters")
        else:
            progress.session.note("the code and the image fail only together")
        if IMAGE in failing:
            yield ImageSpace(self._probe(failing), *self.images)
        if CODE in failing:
            yield from self.inside_the_code(self.images[IMAGE in failing])

    def _probe(self, changed: Mix) -> Probe:
        return in_image(self.code[CODE in changed], self.images[IMAGE in changed])


def in_image(probe: Probe, reference: str) -> Probe:
    """Return a probe in another image."""
    return replace(probe, recipe=probe.recipe.at_image(reference))
