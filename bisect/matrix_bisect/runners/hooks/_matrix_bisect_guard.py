"""
Runs as Python starts in a tested environment, so it uses the standard library alone and suits old Pythons.

It makes the packages under test import from the environment even where a source folder of the same name
comes first on sys.path, keeps bytecode out of a base environment, and lets a hung process show its stack.
"""

import faulthandler
import os
import sys
from _frozen_importlib_external import PathFinder, SourceFileLoader  # loaded already, unlike importlib

_STDERR = 2


class Guard:
    """A finder that looks for some packages only under some folders."""

    def __init__(self, names: "list[str]", folders: "tuple[str, ...]") -> None:
        self.names = set(names)
        self.folders = folders

    def find_spec(self, name: str, path: object = None, target: object = None) -> object:
        """Return the spec of a guarded package, or None to leave the search to Python."""
        if name not in self.names:
            return None
        entries = [entry for entry in sys.path if str(entry).startswith(self.folders)]
        spec = PathFinder.find_spec(name, entries)
        if spec and spec.origin:  # a namespace package has no origin, and shadows nothing
            return spec
        return None


def keep_bytecode_out_of(folders: "tuple[str, ...]") -> None:
    """Stop Python from writing bytecode under these folders, which are not ours."""
    write = SourceFileLoader.set_data

    def set_data(self: SourceFileLoader, path: str, data: bytes, *, _mode: int = 0o666) -> None:
        if not path.startswith(folders):
            write(self, path, data, _mode=_mode)

    SourceFileLoader.set_data = set_data  # type: ignore[method-assign,assignment]


def compile_dependencies_quietly(own: "list[str]") -> None:
    """
    Keep a project that turns warnings into errors from failing on an old dependency's "invalid escape sequence".

    After pip, which compiles as it installs, the tests would never see that warning.
    """
    compile_source = SourceFileLoader.source_to_code

    def source_to_code(self: SourceFileLoader, data: bytes, path: str, *more: str, **options: int) -> object:
        try:
            return compile_source(self, data, path, *more, **options)
        except (SyntaxError, Warning):
            module = _installed_module(str(path))
            if not module or module in own:
                raise
        import warnings

        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return compile_source(self, data, path, *more, **options)

    SourceFileLoader.source_to_code = source_to_code  # type: ignore[method-assign,assignment]


def _installed_module(path: str) -> str:
    """Return the top-level module that a file belongs to, or nothing if it is not in site-packages."""
    inside = path.partition("site-packages" + os.sep)[2]
    top = inside.partition(os.sep)[0]
    return top.partition(".")[0]


def _folders_in(variable: str) -> "tuple[str, ...]":
    return tuple(folder for folder in os.environ.get(variable, "").split(os.pathsep) if folder)


def install() -> None:
    """Do what the probe's variables ask for."""
    base = _folders_in("BISECT_BASE_PATH")
    if os.environ.get("BISECT_GUARD") and PathFinder in sys.meta_path:
        folders = (os.path.join(sys.prefix, ""), *base, *_folders_in("BISECT_GUARD_PATH"))
        guard = Guard(os.environ["BISECT_GUARD"].split(","), folders)
        sys.meta_path.insert(sys.meta_path.index(PathFinder), guard)  # type: ignore[arg-type]
    if base:
        keep_bytecode_out_of(base)
    if "BISECT_OWN_MODULES" in os.environ:
        compile_dependencies_quietly(os.environ["BISECT_OWN_MODULES"].split(","))
    if os.environ.get("BISECT_STACK_SIGNAL"):
        faulthandler.register(int(os.environ["BISECT_STACK_SIGNAL"]), _STDERR)
    if os.environ.get("BISECT_AFTER_IMPORT"):
        __import__("_matrix_bisect_imports")  # a script may have replaced PYTHONPATH, which loads it otherwise


install()
