"""Proposes the axes of a starter matrix: the dependencies that are most likely to break a project."""

from __future__ import annotations

import json
import re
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
    by_name: dict[str, list[Requirement]] = {}
    for requirement in dependencies:
        if not requirement.url:
            by_name.setdefault(canonicalize_name(requirement.name), []).append(requirement)
    for_gpu = [name for name in by_name if _GPU_PACKAGE.fullmatch(name)]
    held_back = [name for name, lines in by_name.items() if any(map(_caps, lines))]
    unconditional = [name for name, lines in by_name.items() if not lines[0].marker]
    chosen = [name for name in dict.fromkeys([*for_gpu, *held_back]) if _is_needed_here(by_name[name])]
    axes = [_axis(name, by_name[name]) for name in chosen or unconditional[:1]]
    commented = [re.sub(r"(?m)^", "# ", axis) for axis in axes[_MOST_AXES:]]
    return "\n\n".join([*axes[:_MOST_AXES], *commented]) or _EXAMPLE


def _is_needed_here(lines: Sequence[Requirement]) -> bool:
    return any(not line.marker or line.marker.evaluate({"extra": ""}) for line in lines)


def _caps(requirement: Requirement) -> list[str]:
    """Return the parts of a requirement that keep newer releases out."""
    return sorted(str(part) for part in requirement.specifier if part.operator in ("<", "<=", "~=", "=="))


def _axis(name: str, lines: Sequence[Requirement]) -> str:
    """Return an axis with the oldest and the newest release that the project allows, and the newest of all."""
    requirement = next((line for line in lines if _is_needed_here([line])), lines[0])
    parts, caps = requirement.specifier, _caps(requirement)
    pins = [part.version for part in parts if part.operator == "==" and "*" not in part.version]
    floors = [part.version for part in parts if part.operator in (">=", "~=")]
    values = [json.dumps(version) for version in pins or floors]
    if caps and not pins:
        values.append(f'{{ name = "newest", version = "{",".join(caps)}", float = true }}')
    # Only an override gets past the project's own cap.
    values.append('{ name = "latest", override = true }' if caps else '"latest"')
    extras = f"[{','.join(sorted(requirement.extras))}]" if requirement.extras else ""
    return f'[axes.{name}]\npackage = "{requirement.name}{extras}"\nvalues = [{", ".join(values)}]'
