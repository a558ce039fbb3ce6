"""
Gives each point a home folder of its own, so that no compile cache passes from one point to another.

It holds a symbolic link to everything in the user's home but the caches. In those, only downloads are linked.
Removing the folder removes the links, and never what they point to.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import os
import uuid
from collections import deque
from collections.abc import Iterator, Mapping
from pathlib import Path

from matrix_bisect.support.errors import UsageError
from matrix_bisect.support.files import cache_folder, make_own_folder, remove
from matrix_bisect.support.serial import digest

SHARED_CACHES_VARIABLE = "BISECT_SHARED_CACHES"

# Compile caches that lie directly in the home folder, each with the downloads that it also holds.
_COMPILE_CACHES: Mapping[str, tuple[str, ...]] = {
    ".triton": ("llvm", "nvidia", "json", "pybind11", "archives"),
    ".cupy": ("cuda_lib",),
    **dict.fromkeys((".nv", ".numba", ".pyxbld", ".cython", ".theano", ".aesara", ".pytensor", ".tvm"), ()),
    **dict.fromkeys((".tilelang", ".deep_gemm", ".aiter", ".tensorrt_llm"), ()),
}
# Downloads in the cache folder. These are created in the user's own, where their tools would put them.
_MAIN_DOWNLOADS = ("huggingface", "torch/hub", "pip", "uv")
# Where the user does not have one of these, all points share one in our cache.
_OTHER_DOWNLOADS = (
    *("torch/checkpoints", "torch/sentence_transformers", "torch/transformers", "vllm/assets", "modelscope"),
    *("whisper", "clip", "kagglehub", "llama.cpp", "gpt4all", "chroma", "cached_path", "pooch", "scikit-image"),
    *("scipy-data", "ms-playwright", "selenium", "pypoetry", "pdm", "rattler", "conda", "yarn", "node-gyp"),
    # These are named by the whole content of their inputs, and a large build takes hours without them.
    *("ccache", "sccache", "go-build", "bazel", "bazelisk"),
)
_CREDENTIALS = ("git/credential",)  # the socket of git's credential cache
# Tools that would build everything again if the path of their folder changed.
_TOOL_HOMES = {"CARGO_HOME": ".cargo", "RUSTUP_HOME": ".rustup"}

_DATA_SUFFIXES = (
    *(".safetensors", ".gguf", ".pt", ".pth", ".ckpt", ".bin", ".onnx", ".h5", ".nemo", ".npz", ".npy"),
    *(".parquet", ".arrow", ".csv", ".jsonl", ".zip", ".tar", ".tgz", ".gz", ".xz", ".bz2", ".zst"),
)
_LARGE = 32 << 20
_MOST_ENTRIES = 2000  # that are looked at in each unknown cache

Links = dict[str, str]  # targets, by the link's relative path


def private_home(folder: Path, variables: Mapping[str, str]) -> dict[str, str]:
    """Make a home folder inside `folder`, and return the variables that lead a command to it."""
    home = Path(os.path.abspath(variables.get("HOME") or os.path.expanduser("~")))
    asked = _asked_to_share(variables)
    cache, own_cache = home / ".cache", "home/.cache"
    if os.path.isabs(xdg := variables.get("XDG_CACHE_HOME", "")) and Path(xdg) != cache:
        cache, own_cache = Path(xdg), "xdg-cache"
    _create_main_downloads(cache)
    links = _under("home", _home_links(home))
    for place, real in {"home/.cache": home / ".cache", own_cache: cache}.items():
        links |= _under(place, _cache_links(real, asked))
    # The mark keeps searches for files, such as for a build's wheel, from following the links.
    made = make_own_folder(folder) / digest(links)[:8]
    if not made.exists():
        _publish(made, links, folders=("home/.cache", own_cache))
    tools = {name: str(home / place) for name, place in _TOOL_HOMES.items() if os.path.isdir(home / place)}
    return {
        **{name: place for name, place in tools.items() if name not in variables},
        "HOME": str(made / "home"),
        "XDG_CACHE_HOME": str(made / own_cache),
    }


def _asked_to_share(variables: Mapping[str, str]) -> list[str]:
    names = [name.strip() for name in variables.get(SHARED_CACHES_VARIABLE, "").split(",") if name.strip()]
    for name in names:
        if os.path.isabs(name) or name.startswith("~") or ".." in Path(name).parts or not Path(name).parts:
            raise UsageError(f"{SHARED_CACHES_VARIABLE}: {name!r} must be a folder inside ~/.cache, such as mylib/data")
    return [Path(name).as_posix() for name in names]


def _under(place: str, links: Links) -> Links:
    return {f"{place}/{name}": target for name, target in links.items()}


def _create_main_downloads(cache: Path) -> None:
    if os.path.isdir(cache.parent):
        for name in _MAIN_DOWNLOADS:
            with contextlib.suppress(OSError):  # a home may be read-only
                (cache / name).mkdir(parents=True, exist_ok=True)


def _home_links(home: Path) -> Links:
    links = {}
    for entry in _entries(home):
        if entry.name in _COMPILE_CACHES:
            for download in _COMPILE_CACHES[entry.name]:
                if os.path.exists(target := f"{entry.path}/{download}"):
                    links[f"{entry.name}/{download}"] = target
        elif entry.name != ".cache":
            links[entry.name] = entry.path
    return links


def _cache_links(cache: Path, asked: list[str]) -> Links:
    links = {}
    ours = make_own_folder(cache_folder() / "downloads")
    for name in (*_MAIN_DOWNLOADS, *_OTHER_DOWNLOADS, *asked):
        if os.path.exists(target := f"{cache}/{name}"):
            links[name] = target
        else:
            links[name] = f"{ours}/{digest(name)}"
            os.makedirs(links[name], exist_ok=True)
    for name in (*_CREDENTIALS, *_large_downloads(cache)):
        if os.path.exists(target := f"{cache}/{name}"):
            links[name] = target
    # A link inside a linked folder would be written into the user's own.
    return {name: target for name, target in links.items() if not _has_parent_in(name, links)}


def _has_parent_in(name: str, links: Links) -> bool:
    while name := os.path.dirname(name):
        if name in links:
            return True
    return False


@functools.cache
def _large_downloads(cache: Path) -> tuple[str, ...]:
    """
    Return the large data files that unknown caches held before the run began.

    They are shared one by one. Their folders are not, since a library may keep its kernels beside its models.
    """
    found = []
    for top in _entries(cache):
        if top.name in (*_MAIN_DOWNLOADS, *_OTHER_DOWNLOADS, "matrix-bisect") or Path(top.path) == cache_folder():
            continue
        for entry in itertools.islice(_breadth_first(top), _MOST_ENTRIES):
            with contextlib.suppress(OSError):
                if entry.name.endswith(_DATA_SUFFIXES) and entry.is_file() and entry.stat().st_size >= _LARGE:
                    found.append(os.path.relpath(entry.path, cache))
    return tuple(found)


def _breadth_first(top: os.DirEntry[str]) -> Iterator[os.DirEntry[str]]:
    waiting = deque([top])
    while waiting:
        entry = waiting.popleft()
        yield entry
        if entry is top or entry.is_dir(follow_symlinks=False):  # people move a large cache, and leave a link
            waiting.extend(_entries(entry.path, _MOST_ENTRIES))


def _entries(folder: Path | str, most: int | None = None) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            return list(itertools.islice(entries, most))
    except OSError:
        return []


def _publish(place: Path, links: Links, folders: tuple[str, ...]) -> None:
    """Build the folder aside, since another probe at the same point may be doing the same."""
    aside = place.with_name(uuid.uuid4().hex)
    try:
        for folder in {*folders, *map(os.path.dirname, links)}:
            (aside / folder).mkdir(parents=True, exist_ok=True)
        for name, target in links.items():
            os.symlink(target, f"{aside}/{name}")
        aside.rename(place)
    except OSError:
        remove(aside)
        if not place.exists():
            raise
