"""What differs between two ends and could not be tested. It is named if the rest explains nothing."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from matrix_bisect.hunt.progress import Progress

_MOST_NAMED = 12


def some_of(names: Sequence[str]) -> str:
    """Join names for a sentence, and count those beyond the first dozen."""
    text = ", ".join(names[:_MOST_NAMED])
    if len(names) > _MOST_NAMED:
        text += f" and {len(names) - _MOST_NAMED} more"
    return text


def describe_move(name: str, before: str | None, after: str | None) -> str:
    """Say how something differs between the ends."""
    if before == after:
        return f"{name} {before}"
    return f"{name} {before or 'absent'} -> {after or 'absent'}"


def differences(before: Mapping[str, str], after: Mapping[str, str]) -> list[str]:
    """Describe each entry that differs."""
    names = [name for name in sorted({*before, *after}) if before.get(name) != after.get(name)]
    return [describe_move(name, before.get(name), after.get(name)) for name in names]


def name_suspects(progress: Progress, suspects: Sequence[str]) -> None:
    """Add the suspects to an answer that has no culprit."""
    if progress.culprits or not suspects:
        return
    has_searched = bool(progress.record.levels)
    if not has_searched:
        progress.explain("Nothing that can be set up here differs between the ends.")
    progress.explain(f"These could not be tested as the ends had them, and are suspects: {some_of(suspects)}.")
    if not has_searched or progress.status == "not-reproduced":
        progress.conclude_without_search(progress.status, suspects)
