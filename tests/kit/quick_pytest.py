"""
Starts the real pytest inside a probe, less some work that is most of a run as small as ours and changes no result.

If a later pytest renames what is replaced here, it is only slower.
"""

import gc
import sys


def main():
    """Run pytest with the arguments of this process, and return its exit status."""
    gc.disable()  # the collector would spend its time in visits to pytest's own modules
    import inspect

    import pytest
    from _pytest import config, fixtures, unraisableexception

    unraisableexception.gc_collect_harder = _do_nothing
    # This looks at each of the thousands of names in pytest's own plugins, for a warning about a misplaced decorator.
    fixtures.FixtureManager._check_for_wrapped_fixture = _do_nothing
    # To show a failed line, `inspect` resolves the path of every module. It skips those that it believes it has seen.
    seen = getattr(inspect, "_filesbymodname", {})
    seen.update({name: getattr(module, "__file__", None) for name, module in sys.modules.copy().items()})

    try:
        return getattr(config, "_console_main", pytest.console_main)()
    finally:
        gc.freeze()  # or it would make a last round as Python ends


def _do_nothing(*_, **__):
    pass
