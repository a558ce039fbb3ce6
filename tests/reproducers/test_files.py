"""Which of the user's files and pins go into a reproducer."""

from kit import write
from matrix_bisect.hunt.judges.failure import FailureJudge
from matrix_bisect.model.probe import Outcome, Point, Probe
from matrix_bisect.model.recipe import Packages, Recipe
from matrix_bisect.model.results import Culprit
from matrix_bisect.reproducers.files import UserFiles
from matrix_bisect.reproducers.script import Extent, Script
from matrix_bisect.reproducers.subject import Side, Subject

LOCK = dict.fromkeys(("web", "guilty", "pyyaml", *(f"other{number}" for number in range(20))), "1.0")


def subject(folder, script):
    write(folder, {"repro.py": script, "helper.py": "", "app/__init__.py": "", "app/deep.py": "", "unused.py": ""})
    packages = Packages(requirements=tuple(f"{name}=={version}" for name, version in LOCK.items()))
    probe = Probe(Recipe(packages), commands=(("python", "repro.py"),), folder=str(folder), timeout=9)
    bad = Side("bad", probe, Outcome("fail", point=Point(python="3.12.1", installed=LOCK), ran=True))
    return Subject(
        bad, None, FailureJudge(), culprits=[Culprit(kind="pin", name="guilty", previous="0.9", value="1.0")]
    )


def test_a_description_does_not_walk_through_the_project(tmp_path):
    def needed(**how):
        return {str(path.relative_to(tmp_path)) for path in UserFiles.of(failure, **how).needed}

    failure = subject(tmp_path, "import app, helper")
    assert needed() == {"repro.py", "helper.py", "app/__init__.py", "app/deep.py"}
    assert needed(at_a_glance=True) == {"repro.py", "helper.py"}


def test_of_a_lock_only_the_pins_that_matter_are_typed(tmp_path):
    commands = Script(subject(tmp_path, "import json, helper, web"), Extent(), ()).plain_commands()
    assert commands == "pip install web==1.0 guilty==1.0\npython repro.py"


def test_a_module_whose_package_is_not_known_keeps_the_whole_lock(tmp_path):
    assert "pyyaml==1.0" in Script(subject(tmp_path, "import yaml"), Extent(), ()).plain_commands()
