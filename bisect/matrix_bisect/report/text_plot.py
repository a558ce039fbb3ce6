"""Draws a plot in plain characters, which any terminal, log and Markdown file can show."""

from __future__ import annotations

from .plot import Plot, Span

_COLUMNS = 56
_ROWS = 7
_MARKS = {"step": "^", "range": "?", "creep": "~"}


def draw(plot: Plot) -> str:
    """Return a plot as lines of text. Below its axis, a mark shows each place where the number moved."""
    rows = [[" "] * _COLUMNS for _ in range(_ROWS)]
    words = [" "] * _COLUMNS
    for dot in plot.dots:
        if dot.y is None:
            words[_column(dot.x)] = "x"
        else:
            rows[round((1 - dot.y) * (_ROWS - 1))][_column(dot.x)] = "o"
    labelled = list(zip([plot.top, *[""] * (_ROWS - 2), plot.bottom], rows, strict=True))
    if not plot.bottom:  # all its numbers are equal
        labelled = [(plot.top, row) for row in rows if "o" in row]
    if plot.words:
        labelled.insert(0, (plot.words, words))

    margin = max(len(label) for label, _ in labelled)
    indent = " " * (margin + 2)
    lines = [plot.title]
    lines += [f"{label:>{margin}} |{''.join(row)}" for label, row in labelled]
    lines.append(f"{'':{margin}} +{_axis(plot)}")
    lines.append(indent + plot.first + plot.last.rjust(max(_COLUMNS - len(plot.first), len(plot.last) + 1)))
    lines += [f"{indent}{_MARKS[span.kind]} {span.label}" for span in plot.spans]
    return "\n".join(line.rstrip() for line in lines)


def _axis(plot: Plot) -> str:
    axis = ["-"] * _COLUMNS
    steps_last = sorted(plot.spans, key=lambda span: span.kind == "step")  # so that nothing covers them
    for span in steps_last:
        for column in _columns_of(span):
            axis[column] = _MARKS[span.kind]
    return "".join(axis)


def _columns_of(span: Span) -> range:
    start = span.end if span.kind == "step" else span.start
    return range(_column(start), _column(span.end) + 1)


def _column(x: float) -> int:
    return round(x * (_COLUMNS - 1))
