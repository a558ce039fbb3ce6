"""
Loads a hook just after the module that it belongs to, so that a program without that module does not pay for it.

BISECT_AFTER_IMPORT lists them as `MODULE:HOOK,MODULE:HOOK`. This runs as Python starts, so it imports next to nothing.
"""

import os
import sys
from _frozen_importlib_external import PathFinder  # loaded already, unlike importlib

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class AfterImport:
    """A finder that waits for one module."""

    def __init__(self, module: str, hook: str) -> None:
        self.module = module
        self.hook = hook

    def find_spec(self, name: str, path: "Any" = None, target: "Any" = None) -> "Any":
        """Return the module's usual spec, with a loader that goes on to the hook."""
        if name != self.module:
            return None
        spec: Any = PathFinder.find_spec(name, path)
        if spec is None or not hasattr(spec.loader, "get_source") or not hasattr(spec.loader, "path"):
            return None  # such as a zip file's, which all its modules share
        run_module = spec.loader.exec_module

        def exec_module(module: object) -> None:
            del spec.loader.exec_module
            run_module(module)
            sys.meta_path[:] = [finder for finder in sys.meta_path if finder is not self]
            _load(self.hook)

        spec.loader.exec_module = exec_module
        return spec


def _load(hook: str) -> None:
    try:
        __import__(hook)
    except (ImportError, AttributeError):
        return  # the program has emptied sys.path, or the module is another of the same name


def install() -> None:
    """Wait for each module that is listed."""
    for pair in os.environ.get("BISECT_AFTER_IMPORT", "").split(","):
        module, _, hook = pair.partition(":")
        if module in sys.modules:
            _load(hook)
        elif module:
            sys.meta_path.insert(0, AfterImport(module, hook))


install()
