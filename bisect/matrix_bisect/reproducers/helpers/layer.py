"""
`layer.py DIR` makes a virtual environment that also has the packages of the Python that runs this.

pip can then install other versions there, and leaves the image as it is. `venv --system-site-packages` would not do,
since the image's Python may be in a virtual environment itself, and its scripts would not see the new packages.
"""

import importlib.metadata
import importlib.util
import shlex
import site
import subprocess
import sys
import venv
from pathlib import Path

_SCRIPT = '#!/bin/sh\nexec "$(dirname "$0")/python" -c {} "$@"\n'
_CALL = "import sys; del sys.path[0]; sys.argv[0] = {name!r}; import {module}; sys.exit({module}.{function}())"


def make_layer(prefix: Path) -> None:
    """Make the environment."""
    venv.create(prefix, symlinks=True)
    if not importlib.util.find_spec("pip"):
        subprocess.run([str(prefix / "bin/python"), "-m", "ensurepip"], stdout=subprocess.DEVNULL, check=False)
    (site_packages, *_) = prefix.glob("lib/*/site-packages")
    lines = ["import site; site.addsitedir({!a})\n".format(folder) for folder in site.getsitepackages()]
    (site_packages / "~image.pth").write_text("".join(lines))  # it sorts last, so that the layer's own paths win

    for distribution in importlib.metadata.distributions():
        for entry in distribution.entry_points:
            script = prefix / "bin" / entry.name
            module, _, function = entry.value.partition("[")[0].replace(" ", "").partition(":")
            if entry.group == "console_scripts" and function and "/" not in entry.name and not script.exists():
                call = _CALL.format(name=entry.name, module=module, function=function)
                script.write_text(_SCRIPT.format(shlex.quote(call)))
                script.chmod(0o755)


if __name__ == "__main__":
    make_layer(Path(sys.argv[1]))
