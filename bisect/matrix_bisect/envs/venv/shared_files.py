"""Decides what every point's home folder shares with the user's: downloads and credentials, and no compile cache."""

from __future__ import annotations

import contextlib
import functools
import itertools
import os
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from matrix_bisect.support.files import cache_folder, make_own_folder
from matrix_bisect.support.serial import digest

Links = dict[str, str]  # targets, by the link's relative path

# Compile caches that lie directly in the home folder, each with the downloads that it also holds.
_COMPILE_CACHES: Mapping[str, tuple[str, ...]] = {
    ".triton": ("llvm", "nvidia", "json", "pybind11", "archives"),
    ".cupy": ("cuda_lib",),
    ".nv": (),
    ".numba": (),
    ".pyxbld": (),
    ".cython": (),
    ".theano": (),
    ".aesara": (),
    ".pytensor": (),
    ".tvm": (),
    ".tilelang": (),
    ".deep_gemm": (),
    ".aiter": (),
    ".tensorrt_llm": (),
}
# Downloads in the cache folder. These are created in the user's own, where their tools would put them.
_MAIN_DOWNLOADS = ("huggingface", "torch/hub", "pip", "uv")
# Where the user does not have one of these, all points share one in our cache.
_OTHER_DOWNLOADS = (
    # Models and data sets.
    "torch/checkpoints",
    "torch/sentence_transformers",
    "torch/transformers",
    "vllm/assets",
    "modelscope",
    "whisper",
    "clip",
    "kagglehub",
    "llama.cpp",
    "gpt4all",
    "chroma",
    "cached_path",
    "pooch",
    "scikit-image",
    "scipy-data",
    # Browsers and packages.
    "ms-playwright",
    "selenium",
    "pypoetry",
    "pdm",
    "rattler",
    "conda",
    "yarn",
    "node-gyp",
    # These are named by the whole content of their inputs, and a large build takes hours without them.
    "ccache",
    "sccache",
    "go-build",
    "bazel",
    "bazelisk",
)
_CREDENTIALS = ("git/credential",)  # the socket of git's credential cache
_BUILT_HERE = ("pip", "uv", "ccache", "sccache", "go-build", "bazel")  # by this machine's compilers

# In a cache that we do not know, a file is taken for a download if it is large and has one of these suffixes.
_MODEL_SUFFIXES = (".safetensors", ".gguf", ".pt", ".pth", ".ckpt", ".bin", ".onnx", ".h5", ".nemo")
_DATA_SUFFIXES = (".npz", ".npy", ".parquet", ".arrow", ".csv", ".jsonl")
_ARCHIVE_SUFFIXES = (".zip", ".tar", ".tgz", ".gz", ".xz", ".bz2", ".zst")
_DOWNLOAD_SUFFIXES = _MODEL_SUFFIXES + _DATA_SUFFIXES + _ARCHIVE_SUFFIXES
_LARGE = 32 << 20  # bytes
_MOST_ENTRIES = 2000  # that are looked at in each unknown cache


def home_links(home: Path) -> Links:
    """Return links to everything in the user's home but the caches, and to the downloads inside compile caches."""
    links = {}
    for entry in _entries(home):
        if entry.name in _COMPILE_CACHES:
            for download in _COMPILE_CACHES[entry.name]:
                target = f"{entry.path}/{download}"
                if os.path.exists(target):
                    links[f"{entry.name}/{download}"] = target
        elif entry.name != ".cache":
            links[entry.name] = entry.path
    return links


def create_main_downloads(cache: Path) -> None:
    """Create the most common folders for downloads in the user's cache, so that what a probe fetches is kept there."""
    if not os.path.isdir(cache.parent):
        return
    for name in _MAIN_DOWNLOADS:
        with contextlib.suppress(OSError):  # a home may be read-only
            (cache / name).mkdir(parents=True, exist_ok=True)


def cache_links(cache: Path, also_shared: Sequence[str]) -> Links:
    """Return links to the downloads and credentials in the user's cache folder, and to the folders in `also_shared`."""
    links = {}
    our_downloads = make_own_folder(cache_folder() / "downloads")
    for name in (*_MAIN_DOWNLOADS, *_OTHER_DOWNLOADS, *also_shared):
        target = f"{cache}/{name}"
        if not os.path.exists(target):
            target = f"{our_downloads}/{digest(name)}"
            os.makedirs(target, exist_ok=True)
        links[name] = target
    for name in (*_CREDENTIALS, *_large_downloads(cache)):
        target = f"{cache}/{name}"
        if os.path.exists(target):
            links[name] = target
    # A link inside a linked folder would be written into the user's own.
    return {name: target for name, target in links.items() if not _has_parent_in(name, links)}


def download_links(cache: Path, also_shared: Sequence[str]) -> Links:
    """Return the links of `cache_links` for an image: no credentials, and nothing that this machine has built."""
    links = cache_links(cache, also_shared)
    return {name: target for name, target in links.items() if name not in (*_CREDENTIALS, *_BUILT_HERE)}


def _has_parent_in(name: str, links: Links) -> bool:
    parent = os.path.dirname(name)
    while parent:
        if parent in links:
            return True
        parent = os.path.dirname(parent)
    return False


@functools.cache
def _large_downloads(cache: Path) -> tuple[str, ...]:
    """
    Return the large data files that unknown caches held before the run began.

    They are shared one by one. Their folders are not, since a library may keep its kernels beside its models.
    """
    found = []
    for top in _entries(cache):
        is_known = top.name in _MAIN_DOWNLOADS or top.name in _OTHER_DOWNLOADS
        is_ours = top.name == "matrix-bisect" or Path(top.path) == cache_folder()
        if is_known or is_ours:
            continue
        for entry in itertools.islice(_breadth_first(top), _MOST_ENTRIES):
            if _is_large_download(entry):
                found.append(os.path.relpath(entry.path, cache))
    return tuple(found)


def _is_large_download(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.name.endswith(_DOWNLOAD_SUFFIXES) and entry.is_file() and entry.stat().st_size >= _LARGE
    except OSError:
        return False


def _breadth_first(top: os.DirEntry[str]) -> Iterator[os.DirEntry[str]]:
    waiting = deque([top])
    while waiting:
        entry = waiting.popleft()
        yield entry
        # Only a link at the top is followed: people move a large cache, and leave a link.
        if entry is top or entry.is_dir(follow_symlinks=False):
            waiting.extend(_entries(entry.path, _MOST_ENTRIES))


def _entries(folder: Path | str, most: int | None = None) -> list[os.DirEntry[str]]:
    """Return what is in a folder. One that cannot be read is empty."""
    try:
        with os.scandir(folder) as entries:
            return list(itertools.islice(entries, most))
    except OSError:
        return []
