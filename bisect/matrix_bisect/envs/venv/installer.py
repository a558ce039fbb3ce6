"""
Installs pins, downloading and unpacking each of them once.

From an index that sends no caching headers, uv would fetch a wheel again for every environment, and no two
would share its files. So what has been fetched before is installed offline.
"""

from __future__ import annotations

import contextlib
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from matrix_bisect.support.files import cache_folder, lock

from matrix_bisect.envs.errors import SetupFailed
from matrix_bisect.envs.resolving.resolver import Pin, write_lock
from matrix_bisect.envs.uv import BuildTools, Uv, scratch

_MOST_LOCKS = 50  # each is an open file


def _mark(pin: Pin) -> Path:
    return cache_folder() / "fetched" / pin.identity


def _size(pin: Pin) -> int:
    return max((wheel.get("size", 0) for wheel in pin.entry.get("wheels", [])), default=0)


def install(pins: Sequence[Pin], prefix: Path, uv: Uv, *options: str) -> None:
    """Install exactly these pins into the environment at `prefix`."""
    if uv.build_tools:
        # Each set of build tools has its own cache. Wheels stay in the shared one, so that they are fetched once.
        _install([pin for pin in pins if not pin.is_built], prefix, replace(uv, build_tools=BuildTools()), *options)
        pins = [pin for pin in pins if pin.is_built]
    _install(pins, prefix, uv, *options)


def _install(pins: Sequence[Pin], prefix: Path, uv: Uv, *options: str) -> None:
    def run(uv: Uv, some: Sequence[Pin], *more: str) -> None:
        with scratch() as folder:
            uv.run("pip", "install", "--quiet", "--python", prefix, "-r", write_lock(some, folder), *options, *more)

    remote = [pin for pin in pins if any("://" in wheel.get("url", "") for wheel in pin.entry.get("wheels", []))]
    (cache_folder() / "fetched").mkdir(exist_ok=True)
    with contextlib.ExitStack() as stack:
        largest = sorted((pin for pin in remote if not _mark(pin).exists()), key=_size)[-_MOST_LOCKS:]
        for mark in sorted(map(_mark, largest)):  # another probe may be fetching the same
            stack.enter_context(lock(mark.with_suffix(".lock"), check=uv.job.control.check))
        if fetched := [pin for pin in remote if _mark(pin).exists()]:
            with contextlib.suppress(SetupFailed):  # uv's cache may have been cleaned since
                run(replace(uv, job=replace(uv.job, log=Path(os.devnull))), fetched, "--offline")
                pins = [pin for pin in pins if pin not in fetched]
        if pins:
            run(uv, pins, *(f"--refresh-package={pin.entry['name']}" for pin in pins if "directory" in pin.entry))
        for pin in remote:
            _mark(pin).touch()
