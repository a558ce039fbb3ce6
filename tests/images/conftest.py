"""The images that these tests share. Each test adds tags of its own."""

import pytest

from kit.engine import Engine
from kit.images import Images, Registry


@pytest.fixture(scope="session")
def images(tmp_path_factory):
    return Images(tmp_path_factory.mktemp("images") / "oci")


@pytest.fixture
def registry(tmp_path, bisect):
    registry = Registry(tmp_path / "registry")
    bisect.env |= registry.env
    yield registry
    registry.close()


@pytest.fixture
def in_bwrap(bisect):
    """The command, with bubblewrap for its images whatever else this machine has."""
    return lambda name, *arguments, **more: bisect(name, "--runtime", "bwrap", *arguments, **more)


@pytest.fixture
def engine(tmp_path, bisect):
    engine = Engine(tmp_path / "engine")
    bisect.env["PATH"] = f"{engine.programs}:{bisect.env['PATH']}"
    yield engine
    engine.close()
