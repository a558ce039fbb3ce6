"""
Runs a command a few times, and holds a number against the one that the good side gave.

It exits with 1 if the number is worse by the given factor or difference, and with 2 if there is no number.
It needs only the standard library.
"""

import argparse
import json
import math
import os
import re
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import Optional

_NUMBER = re.compile(r"[-+]?(?:\d[\d,]*\.?\d*|\.\d+)(?:e[-+]?\d+)?|[-+]?\b(?:nan|inf)\b", re.IGNORECASE)
_NOT_FINITE = re.compile(r"\b(?:nan|inf)\b", re.IGNORECASE)


def main() -> int:
    """Measure, save the number, and return the exit status."""
    options = _parse_arguments()
    numbers = []
    for _ in range(options.runs):
        number = _measure(options)
        if number is None:
            print("The command gave no " + options.name, file=sys.stderr)
            return 2
        numbers.append(number)
    found = statistics.median(numbers) if all(map(math.isfinite, numbers)) else math.nan
    options.save.write_text(repr(found))
    good = float(options.good.read_text())
    if not _is_worse(found, good, options):
        print("{}: {:.4g}".format(options.name, found))
        return 0
    print("{}: {:.4g}, where the good side gave {:.4g}".format(options.name, found, good), file=sys.stderr)
    return 1


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--name", required=True)
    parser.add_argument("--runs", type=int, default=1)
    parser.add_argument("--measure", choices=["time", "memory"], help="measure this from outside")
    parser.add_argument("--pattern", help="take the number from the last match of this in the output")
    parser.add_argument("--group", default="0", help="the group of the pattern that has the number")
    parser.add_argument("--subject", help="count only matches whose group `name` is this")
    parser.add_argument("--benchmark-json", help="take the number from this file of pytest-benchmark's or Google's")
    parser.add_argument("--factor", type=float)
    parser.add_argument("--difference", type=float)
    parser.add_argument("--save", type=Path, required=True)
    parser.add_argument("--good", type=Path, required=True)
    parser.add_argument("command", nargs="+")
    return parser.parse_args()


def _measure(options: argparse.Namespace) -> Optional[float]:
    started = time.monotonic()
    with subprocess.Popen(options.command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process:
        assert process.stdout
        output = process.stdout.read().decode(errors="replace")
        _, status, usage = os.wait4(process.pid, 0)
    seconds = time.monotonic() - started
    print(output, end="", flush=True)
    if options.pattern:
        return _printed(output, options)
    if options.benchmark_json:
        is_printed = options.benchmark_json == "-"
        return _benchmark(output if is_printed else Path(options.benchmark_json).read_text(), options.name)
    if status:
        return None
    return seconds if options.measure == "time" else usage.ru_maxrss * 1024.0


def _printed(output: str, options: argparse.Namespace) -> Optional[float]:
    group = int(options.group) if options.group.isdigit() else options.group
    for match in reversed(list(re.finditer(options.pattern, output))):
        if options.subject and (match["name"] or "").strip() != options.subject:
            continue
        number = _NUMBER.search(match[group] or "")
        if number:
            return float(number[0].replace(",", ""))
    return math.nan if _NOT_FINITE.search(output) else None


def _benchmark(text: str, name: str) -> Optional[float]:
    document, _ = json.JSONDecoder().raw_decode(text, text.index("{"))
    times = []
    for benchmark in document["benchmarks"]:
        if benchmark.get("fullname") == name:
            times.append(benchmark["stats"]["median"])
        elif benchmark.get("run_name", benchmark["name"]) == name and "aggregate_name" not in benchmark:
            times.append(benchmark["real_time"])
    return float(statistics.median(times)) if times else None


def _is_worse(found: float, good: float, options: argparse.Namespace) -> bool:
    if not math.isfinite(found):
        return True
    limit = good * (options.factor or 1) + (options.difference or 0)
    return bool(limit != good and (found - limit) * (limit - good) > 0)


if __name__ == "__main__":
    sys.exit(main())
