"""Where the tests' data is, and how a test writes its own."""

import textwrap
from pathlib import Path

TOP = Path(__file__).parents[2]
DATA = TOP / "tests/data"


def write(folder, files):
    """Write texts into a folder by their names, without their indentation. A text of None removes its file."""
    for name, text in files.items():
        path = Path(folder, name)
        if text is None:
            path.unlink()
        else:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(textwrap.dedent(text))
    return Path(folder)
