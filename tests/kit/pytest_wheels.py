"""
Wheels of the pytest that is installed here, so that tests need no public index.

Hundreds of environments install them. So a wheel holds only a .pth file, which leads to one folder for them all.
"""

from importlib import metadata
from pathlib import Path

from .packages import make_wheel

# Each with the backports that an old Python needs.
OF_PYTEST = ("pytest", "pluggy", "iniconfig", "packaging", "pygments", "exceptiongroup", "tomli", "typing-extensions")
_OF_XDIST = ("pytest-xdist", "execnet")


def make_pytest_wheels(folder):
    """Write wheels of pytest and pytest-xdist somewhere in a folder, and return where."""
    wheels = folder / "wheels"
    site = _link_modules(folder / "pytest/site-packages", OF_PYTEST)
    _start_quickly(site)
    scripts = "[console_scripts]\npytest = quick_pytest:main\npy.test = quick_pytest:main\n"
    _make_wheel(wheels, "pytest", site, scripts)

    site = _link_modules(folder / "xdist/site-packages", _OF_XDIST)
    plugins = metadata.distribution("pytest-xdist").read_text("entry_points.txt")
    _make_wheel(wheels, "pytest-xdist", site, plugins, requires=["pytest"])
    return wheels


def _link_modules(site, packages):
    """Fill a new folder with links to these packages, and return it. The first has its metadata in its wheel."""
    site.mkdir(parents=True)
    for package in packages:
        suffixes = (".py",) if package == packages[0] else (".py", "/METADATA")
        for installed in metadata.distributions(name=package):
            for top in {file.parts[0] for file in installed.files if str(file).endswith(suffixes)}:
                if not (site / top).exists():
                    (site / top).symlink_to(installed.locate_file(top))
    return site


def _start_quickly(site):
    """Make `python -m pytest` start through quick_pytest.py, as the script does."""
    (site / "quick_pytest.py").symlink_to(Path(__file__).with_name("quick_pytest.py"))
    package = site / "pytest"
    original = package.readlink()
    package.unlink()
    package.mkdir()
    (package / "__init__.py").symlink_to(original / "__init__.py")
    (package / "__main__.py").write_text("from quick_pytest import main\nraise SystemExit(main())\n")


def _make_wheel(folder, name, site, entry_points, requires=()):
    module = name.replace("-", "_")
    version = metadata.version(name)
    files = {f"{module}.pth": f"{site}\n", f"{module}-{version}.dist-info/entry_points.txt": entry_points}
    make_wheel(folder, name, version, requires=requires, files=files)
