"""Tells a node's card from the words that a cluster has for it, since Slurm knows no compute capability."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

from matrix_bisect.model.hardware import Device
from matrix_bisect.support.errors import UsageError

# NVIDIA's cards by compute capability, as the words in a GPU type such as `nvidia_h100_80gb_hbm3`.
_NVIDIA = {
    "6.0": ("p100",),
    "7.0": ("v100", "v100s"),
    "7.5": ("t4",),
    "8.0": ("a30", "a100", "a800"),
    "8.6": ("a10", "a10g", "a40", "a5000", "a6000"),
    "8.9": ("l4", "l40", "l40s"),
    "9.0": ("h20", "h100", "h200", "h800", "gh200"),
    "10.0": ("b200", "gb200"),
    "10.3": ("b300", "gb300"),
}
_INTEL = ("pvc", "max1100", "max1550", "b60", "b580")
_DECLARATION = re.compile(r"(?P<label>[^=\s]+)=(?P<kind>cuda|xpu)(?::(?:(?P<capability>\d+\.\d+)|(?P<name>\S.*)))?")


def parse_declarations(texts: Sequence[str]) -> dict[str, Device]:
    """Return the card that each `--slurm-gpu` declares, by its label."""
    declared = {}
    for text in texts:
        found = _DECLARATION.fullmatch(text)
        if not found:
            raise UsageError(f"--slurm-gpu {text}: write a GPU type, feature or partition, then =cuda:9.0 or =xpu:B60")
        label = found["label"]
        declared[label] = Device(found["kind"], "", found["name"] or label, found["capability"] or "")
    return declared


def card_of(labels: Sequence[str], declared: Mapping[str, Device]) -> Device | None:
    """Return the card that the first telling label names, or None. What the user has declared comes first."""
    for label in labels:
        if label in declared:
            return declared[label]
    return next(filter(None, map(_well_known, labels)), None)


def _well_known(label: str) -> Device | None:
    words = set(re.findall(r"[a-z\d]+", label.lower()))
    for capability, models in _NVIDIA.items():
        if words.intersection(models):
            return Device("cuda", "", label, capability)
    if words.intersection(_INTEL):
        return Device("xpu", "", label)
    return None
