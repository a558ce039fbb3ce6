"""Bytecode that passes from one environment to the next."""

import marshal
import subprocess
import sys

from kit import write
from matrix_bisect.envs.venv.bytecode import share_folder


def test_a_module_that_pytest_rewrote_is_shared_under_its_new_path_and_a_changed_one_is_not(tmp_path, bisect):
    same = "def test_it():\n    assert test_it.__code__.co_filename == __file__\n"
    old = write(tmp_path / "old", {"test_same.py": same, "test_changed.py": "def test_it(): pass"})
    new = write(tmp_path / "new", {"test_same.py": same, "test_changed.py": "def test_it(): ...."})
    subprocess.run([sys.executable, "-m", "pytest", "-q"], cwd=old, env=bisect.env, check=True)
    share_folder(old, new)
    (shared,) = (new / "__pycache__").iterdir()
    code = shared.read_bytes()
    assert marshal.loads(code[16:]).co_filename == str(new / "test_same.py")
    subprocess.run([sys.executable, "-m", "pytest", "-q", "test_same.py"], cwd=new, env=bisect.env, check=True)
    assert shared.read_bytes() == code
