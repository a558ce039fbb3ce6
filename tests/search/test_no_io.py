"""The import contract that keeps I/O out of the search."""

import shutil
import subprocess
import sys
from pathlib import Path

from kit import TOP

CONTRACT = "The search does no I/O"


def lint_imports(folder):
    """Run import-linter on the package in this folder, which it finds before the installed one."""
    command = [Path(sys.executable).with_name("lint-imports"), "--config", TOP / "pyproject.toml", "--no-cache"]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


def test_the_contract_breaks_when_the_search_imports_a_module_for_io(tmp_path):
    copy = tmp_path / "matrix_bisect"
    shutil.copytree(TOP / "bisect/matrix_bisect", copy, ignore=shutil.ignore_patterns("__pycache__"))
    assert f"{CONTRACT} KEPT" in lint_imports(tmp_path).stdout

    (copy / "search/leak.py").write_text(
        "import subprocess\nimport os.path\ndef read():\n    from pathlib import Path\n"
    )
    linted = lint_imports(tmp_path)
    assert linted.returncode == 1
    assert f"{CONTRACT} BROKEN" in linted.stdout
    for module in ("subprocess", "os", "pathlib"):
        assert f"matrix_bisect.search.leak -> {module} " in linted.stdout
