"""bubblewrap, which needs no engine and no privileges. skopeo pulls the image, and umoci unpacks it."""

from __future__ import annotations

import functools
import json
import os
import subprocess
from collections.abc import Collection
from pathlib import Path

from matrix_bisect.config.references import Reference
from matrix_bisect.envs.images.folders import source_of
from matrix_bisect.envs.images.tools import ask, work
from matrix_bisect.envs.jobs import Job
from matrix_bisect.support.files import remove, write_atomically

from . import gpus
from .protocol import Runtime, Start

LAYERS = "layers"  # beside the folders of the images, which share what is in it
_TAG = "image"  # in the OCI folders that we make
_DRIVER = "/run/matrix-bisect-driver"
_OF_THIS_MACHINE = ("/sys", "/etc/resolv.conf", "/etc/hosts")


class Bubblewrap(Runtime):
    """`protocol.py` says what each method is for."""

    name = "bwrap"
    programs = ("bwrap", "skopeo", "umoci")

    def pull(self, pinned: Reference, folder: Path, job: Job) -> str:
        if (folder / "config.json").exists():  # which is written last
            return str(folder)
        what = f"pull {pinned}"
        layout, layers = folder / "layout", folder.with_name(LAYERS)
        remove(layout)
        remove(folder / "root")
        layers.mkdir(exist_ok=True)
        with source_of(pinned) as source:
            options = ["--quiet", "--remove-signatures", f"--dest-shared-blob-dir={layers}"]
            work(what, ["skopeo", "copy", *options, source, f"oci:{layout}:{_TAG}"], job)
        remove(layout / "blobs")
        (layout / "blobs").symlink_to(layers)
        work(what, ["umoci", "raw", "unpack", "--rootless", f"--image={layout}:{_TAG}", folder / "root"], job)
        config = ask(what, "skopeo", "inspect", "--config", f"oci:{layout}:{_TAG}")
        write_atomically(folder / "config.json", config)
        return str(folder)

    def command(self, start: Start) -> list[str]:
        folder = Path(start.image)
        mounts = [("--dev-bind", "/dev", "/dev")]
        mounts += [("--ro-bind-try", path, path) for path in _OF_THIS_MACHINE]
        mounts += [("--ro-bind", path, f"{_DRIVER}/{name}") for name, path in gpus.driver_libraries().items()]
        if gpus.has_nvidia():
            mounts.append(("--ro-bind-try", "/usr/bin/nvidia-smi", "/usr/bin/nvidia-smi"))
        mounts += [("--bind" if mount.writable else "--ro-bind", mount.path, mount.path) for mount in start.mounts]

        words = ["bwrap", "--unshare-pid", "--die-with-parent"]
        if _can_overlay(str(folder / "root")):
            words += ["--overlay-src", str(folder / "root"), "--tmp-overlay", "/"]
        else:
            words += _read_only(folder / "root", Path("/"), [Path(inside) for _, _, inside in mounts])
        words += ["--proc", "/proc", "--dir", "/tmp", "--chdir", "/", "--clearenv"]
        for mount in mounts:
            words += mount
        config = json.loads((folder / "config.json").read_bytes()).get("config") or {}
        for entry in config.get("Env") or []:
            name, _, value = entry.partition("=")
            words += ["--setenv", name, value]
        return [*words, "--", *start.command]

    def library_folder(self) -> str | None:
        return _DRIVER if gpus.driver_libraries() else None


@functools.cache
def _can_overlay(root: str) -> bool:
    """Return whether a container can get a layer to write to. That takes bubblewrap 0.11 and Linux 5.11."""
    command = ["bwrap", "--overlay-src", root, "--tmp-overlay", "/", "--", "/bin/sh", "-c", ":"]
    return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=False).returncode == 0


def _read_only(root: Path, folder: Path, mounts: Collection[Path]) -> list[str]:
    """
    Return the options that show one of the image's folders, which the container calls `folder`.

    Nothing can be created in a read-only mount. So a folder above one of `mounts` is put together entry by entry.
    """
    words = []
    for entry in sorted((root / folder.relative_to("/")).iterdir()):
        inside = folder / entry.name
        if inside in mounts or inside in (Path("/proc"), Path("/tmp")):
            continue
        if entry.is_symlink():
            words += ["--symlink", os.readlink(entry), str(inside)]
        elif entry.is_dir() and any(mount.is_relative_to(inside) for mount in mounts):
            words += _read_only(root, inside, mounts)
        else:
            words += ["--ro-bind", str(entry), str(inside)]
    return words
