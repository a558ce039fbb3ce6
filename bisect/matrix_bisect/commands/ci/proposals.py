"""Proposes the axes of a starter matrix: the dependencies that are most likely to break a project."""

from __future__ import annotations

import json
import re
import textwrap
from collections.abc import Sequence

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

_MOST_AXES = 3  # each multiplies the cells, so further ones are left as comments
_EXAMPLE = '# [axes.numpy]\n# package = "numpy"\n# values = ["1.26.4", "latest"]'
# Packages that hold GPU code, or are compiled against a package that does.
_GPU_PACKAGE = re.compile(
    r"torch(vision|audio|ao)?|(pytorch-)?triton(-.*)?|jax(lib|-cuda.*)?|tensorflow(-gpu)?|cupy(-.*)?|(nvidia|cuda)-.*|"
    r"flash-attn.*|flashinfer.*|xformers|vllm|sglang|deepspeed|bitsandbytes|transformer-engine.*|tensorrt.*|"
    r"pycuda|warp-lang|intel-extension-for-pytorch|.*-(cu\d\d|cuda|gpu|rocm|xpu)"
)


def propose_axes(dependencies: Sequence[Requirement]) -> str:
    """Return TOML for the GPU packages and the pinned or capped ones. Without any, for the first dependency."""
    by_name: dict[str, list[Requirement]] = {}  # a package may have a line for each platform
    for requirement in dependencies:
        if not requirement.url:
            by_name.setdefault(canonicalize_name(requirement.name), []).append(requirement)
    axes = [_axis(name, by_name[name]) for name in _choose_packages(by_name)]
    if not axes:
        return _EXAMPLE
    commented = [textwrap.indent(axis, "# ") for axis in axes[_MOST_AXES:]]
    return "\n\n".join([*axes[:_MOST_AXES], *commented])


def _choose_packages(by_name: dict[str, list[Requirement]]) -> list[str]:
    needed = [name for name, lines in by_name.items() if any(map(_applies_here, lines))]
    for_gpu = [name for name in needed if _GPU_PACKAGE.fullmatch(name)]
    held_back = [name for name in needed if any(map(_caps, by_name[name]))]
    if for_gpu or held_back:
        return list(dict.fromkeys([*for_gpu, *held_back]))
    unconditional = [name for name, lines in by_name.items() if not lines[0].marker]
    return unconditional[:1]


def _applies_here(requirement: Requirement) -> bool:
    return not requirement.marker or requirement.marker.evaluate({"extra": ""})


def _caps(requirement: Requirement) -> list[str]:
    """Return the parts of a requirement that keep newer releases out."""
    return sorted(str(part) for part in requirement.specifier if part.operator in ("<", "<=", "~=", "=="))


def _axis(name: str, lines: Sequence[Requirement]) -> str:
    """Return the TOML of an axis, from the first of a package's lines that applies here."""
    requirement = next(filter(_applies_here, lines))
    package = requirement.name
    if requirement.extras:
        package += f"[{','.join(sorted(requirement.extras))}]"
    return f'[axes.{name}]\npackage = "{package}"\nvalues = [{", ".join(_values(requirement))}]'


def _values(requirement: Requirement) -> list[str]:
    """Return TOML for the oldest and the newest release that the project allows, and for the newest of all."""
    parts = requirement.specifier
    pins = [part.version for part in parts if part.operator == "==" and "*" not in part.version]
    floors = [part.version for part in parts if part.operator in (">=", "~=")]
    values = [json.dumps(version) for version in pins or floors]
    caps = _caps(requirement)
    if not caps:
        return [*values, '"latest"']
    if not pins:
        values.append(f'{{ name = "newest", version = "{",".join(caps)}", float = true }}')
    # Only an override gets past the project's own cap.
    return [*values, '{ name = "latest", override = true }']
