"""
Loads our hooks in a Python that has no environment of ours, and so no .pth file.

Every Python that the command starts imports this, even Python 2. It then steps aside for the real `sitecustomize`.
"""

import os
import sys


def _load_hooks():  # type: () -> None
    if sys.version_info >= (3, 7):
        try:
            __import__("_matrix_bisect_imports")
        except ImportError:
            return  # a script kept only a part of PYTHONPATH


def _step_aside():  # type: () -> None
    folder = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != folder]
    ours = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")
    except ImportError as error:
        if getattr(error, "name", "sitecustomize") != "sitecustomize":
            raise  # there is one, and it is broken
    finally:
        sys.modules.setdefault("sitecustomize", ours)


_load_hooks()
_step_aside()
