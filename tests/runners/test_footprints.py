"""A run can record the files that it loads and the functions that it executes, and behaves as it would without."""

from matrix_bisect.hunt.clues import traceback_of

LIBRARY = {
    "lib/__init__.py": "",
    "lib/core.py": "def outer(x):\n    return middle(x)\ndef middle(x):\n    return inner(x)\n"
    "def inner(x):\n    return 1 / x\ndef unused():\n    pass\n",
    "lib/other.py": "",
}


def test_a_script_leaves_its_files_and_functions(probe):
    outcome = probe(
        "python main.py", {**LIBRARY, "main.py": "import json, lib.core\nlib.core.outer(0)"}, footprint=True
    )
    assert outcome.footprint.files["lib/core.py"] == ("inner", "middle", "outer")
    assert not {"lib/other.py", "json/__init__.py"} & outcome.footprint.files.keys()
    assert outcome.shortcuts == ("footprint",)
    assert traceback_of(outcome.signature, outcome).in_file("lib/core.py") == {"inner", "middle", "outer"}


def test_pytest_leaves_what_its_tests_executed_and_the_whole_traceback(probe):
    test = "from lib import core\ncore.unused()\ndef test_it():\n    core.outer(0)"
    outcome = probe("python -m pytest -p no:cacheprovider", {**LIBRARY, "test_it.py": test}, footprint=True)
    assert outcome.footprint.files["lib/core.py"] == ("inner", "middle", "outer")
    traceback = traceback_of(outcome.signature, outcome)
    assert traceback.in_file("lib/core.py") == {"inner", "middle", "outer"}
    assert traceback.in_file("test_it.py") == {"test_it"}


def test_tracers_and_profilers_work_beside_it(probe):
    script = """
        import cProfile, pstats, sys
        def work():
            pass
        found = sys.getprofile()
        sys.setprofile(found)  # as a program does that puts back what it found
        work()
        seen = []
        sys.settrace(lambda frame, event, argument: seen.append(frame.f_code.co_name))
        with cProfile.Profile() as profile:
            work()
        sys.settrace(None)
        assert "work" in seen
        assert "work" in pstats.Stats(profile).get_stats_profile().func_profiles
    """
    assert probe("python main.py", {"main.py": script}, footprint=True).kind == "pass"
    assert probe.output == ""


def test_a_lazy_module_stays_unloaded(probe):
    script = """
        import importlib.util, sys
        spec = importlib.util.find_spec("loud")
        spec.loader = importlib.util.LazyLoader(spec.loader)
        sys.modules["loud"] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules["loud"])
    """
    assert probe("python main.py", {"main.py": script, "loud.py": "print('loaded')"}, footprint=True).kind == "pass"
    assert probe.output == ""


def test_nothing_is_recorded_unasked_or_without_python(probe):
    for outcome in (probe("python -c pass"), probe("true", footprint=True)):
        assert (outcome.footprint, outcome.shortcuts) == (None, ())


def test_a_run_that_crashed_is_still_known_to_have_been_recorded(probe):
    assert probe("python -c 'import os; os._exit(3)'", footprint=True).shortcuts == ("footprint",)
