"""
Runs as Python starts in a tested environment, so it uses the standard library alone and suits old Pythons.

It makes the packages under test import from the environment even where a source folder of the same name
comes first on sys.path, keeps bytecode out of a base environment, and lets a hung process show its stack.
"""

import faulthandler
import os
import sys
from _frozen_importlib_external import PathFinder, SourceFileLoader  # loaded already, unlike importlib


class Guard:
    def __init__(self, names: "list[str]", prefixes: "tuple[str, ...]") -> None:
        self.names = set(names)
        self.prefixes = prefixes

    def find_spec(self, name: str, path: object = None, target: object = None) -> object:
        if name not in self.names:
            return None
        spec = PathFinder.find_spec(name, [entry for entry in sys.path if str(entry).startswith(self.prefixes)])
        return spec if spec and spec.origin else None  # a namespace package shadows nothing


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
            module = str(path).partition("site-packages" + os.sep)[2].partition(os.sep)[0].partition(".")[0]
            if not module or module in own:
                raise
        import warnings

        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return compile_source(self, data, path, *more, **options)

    SourceFileLoader.source_to_code = source_to_code  # type: ignore[method-assign,assignment]


def install() -> None:
    base = tuple(filter(None, os.environ.get("BISECT_BASE_PATH", "").split(os.pathsep)))
    if os.environ.get("BISECT_GUARD") and PathFinder in sys.meta_path:
        copies = filter(None, os.environ.get("BISECT_GUARD_PATH", "").split(os.pathsep))
        guard = Guard(os.environ["BISECT_GUARD"].split(","), (os.path.join(sys.prefix, ""), *base, *copies))
        sys.meta_path.insert(sys.meta_path.index(PathFinder), guard)  # type: ignore[arg-type]
    if base:
        write = SourceFileLoader.set_data

        def set_data(self: SourceFileLoader, path: str, data: bytes, *, _mode: int = 0o666) -> None:
            if not path.startswith(base):
                write(self, path, data, _mode=_mode)

        SourceFileLoader.set_data = set_data  # type: ignore[method-assign,assignment]
    if "BISECT_OWN_MODULES" in os.environ:
        compile_dependencies_quietly(os.environ["BISECT_OWN_MODULES"].split(","))
    if os.environ.get("BISECT_STACK_SIGNAL"):
        faulthandler.register(int(os.environ["BISECT_STACK_SIGNAL"]), 2)


install()
