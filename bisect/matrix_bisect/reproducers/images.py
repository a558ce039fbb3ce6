"""The part of run.sh that starts a container. The rest of the script then runs in it, as inside.sh."""

from __future__ import annotations

import shlex

from matrix_bisect.config.references import Reference

from .folder import HELPERS, Folder, Step
from .subject import Side, Subject

INNER_SCRIPT = "inside.sh"
_TYPED = 'docker run --rm -it {options}-v "$PWD:/work" -w /work --entrypoint sh {image}'


def choose_image(side: Side, subject: Subject, folder: Folder) -> Step:
    """Return the line that names a side's image. One that lies in a folder of this machine is left to the reader."""
    if side.image is None:
        return Step()
    is_shared = all(other.image == side.image for other in subject.sides)
    variable = "IMAGE" if is_shared else f"{side.name.upper()}_IMAGE"
    if side.image.is_folder:
        word = typed = folder.ask_for(variable, str(side.image))
        folder.local_images[variable] = side.image
    else:
        word = f"${{{variable}:-{_as_runtimes_take_it(side.image)}}}"
        typed = shlex.quote(str(side.image))
    if mounts := side.probe.recipe.image and side.probe.recipe.image.mounts:
        folder.ask_for("MOUNTS", ":".join(mounts))
    has_nvidia = any("nvidia" in device.lower() for device in side.outcome.point.hardware)
    return Step([f"image={word}"], [_TYPED.format(options="--gpus all " if has_nvidia else "", image=typed)])


def enter(folder: Folder) -> str:
    """Return the line that goes on in the container. Call it last, as it passes on what the reader was asked for."""
    folder.files["in-image.sh"] = HELPERS / "in-image.sh"
    names = shlex.quote(" ".join(name for name in folder.given if name not in folder.local_images))
    return f'REPRO_WORK=$base exec sh in-image.sh "$image" "$base" {names} /bin/sh "$here/{INNER_SCRIPT}" "$side"'


def choose_python(folder: Folder, *, installs: bool) -> list[str]:
    """Return the lines that make room for packages over the image's own. Without any, the image needs no Python."""
    lines = ['[ -w "${HOME:-}" ] || export HOME="$scratch"']
    if installs:
        folder.files["layer.py"] = HELPERS / "layer.py"
        lines += [
            '"$(command -v python || command -v python3)" layer.py "$env"',
            'export VIRTUAL_ENV="$env" PATH="$env/bin:$PATH"',
        ]
    return lines


def _as_runtimes_take_it(image: Reference) -> str:
    return image.without_tag if image.digest else str(image)
