"""Whether two failures are the same one, from the output of real processes."""

import subprocess
import sys
import textwrap

import pytest

from matrix_bisect.results.signature import of_output, same_failure

BANNER = "import sys; sys.exit({!r})"
CORE = "Unsupported architecture sm_110a for tcgen05 instructions"


@pytest.fixture
def failure(tmp_path):
    def run(library, script="import lib\nlib.work()"):
        folder = tmp_path / str(len(list(tmp_path.iterdir())))
        folder.mkdir()
        (folder / "lib.py").write_text(textwrap.dedent(library))
        (folder / "repro.py").write_text(script)
        command = [sys.executable, "-X", "faulthandler", "repro.py"]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        return of_output(done.returncode, done.stderr, done.stdout + done.stderr)

    return run


@pytest.mark.parametrize(
    ("one", "other"),
    [
        pytest.param(
            "def work(): raise OSError('no buffer at 0x7f001234 in /tmp/tmpab12cd34/x.py line 12 after 1.5 s')",
            "\n\ndef work(): raise OSError('no buffer at 0x55aa9876 in /tmp/tmpzz99yy88/x.py line 98 after 0.25 s')",
            id="noise",
        ),
        pytest.param(
            "def work(): raise ValueError('shapes differ')",
            "def work(): raise ValueError('operands cannot be broadcast')",
            id="reworded in one place",
        ),
        pytest.param(
            "def work(e='expected a semicolon'):\n    raise ValueError(e)",
            "def work(e='expected a semicolon or end'):\n    if e: raise ValueError(f'{e}!')\n    raise ValueError(e)",
            id="a statement that was split in two",
        ),
        pytest.param(
            f"class DSLRuntimeError(Exception): pass\ndef work(): raise DSLRuntimeError({CORE!r})",
            BANNER.format(f"===== Compilation failed =====\n  error: {CORE}\n  hint: choose another target"),
            id="a traceback and a banner",
        ),
        pytest.param(
            BANNER.format(f"*** ICE ***\n{CORE}.\nPlease report this."),
            BANNER.format(f"[DSL] error: {CORE} (kernel gemm)\nSee the manual."),
            id="two banners",
        ),
        pytest.param(
            "def work(): raise KeyError('the shard map')",
            "import rich.traceback; rich.traceback.install()\ndef work(): raise KeyError('the shard map')",
            id="Python's traceback and Rich's",
        ),
        pytest.param(
            "import ctypes\ndef work(): ctypes.string_at(0)",
            "import ctypes\n\n\ndef work(): ctypes.string_at(8)",
            id="a segfault",
        ),
    ],
)
def test_the_same_failure(failure, one, other):
    one, other = failure(one), failure(other)
    assert same_failure(one, other) and same_failure(other, one), (one, other)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("def work(): raise ValueError('shapes differ')", "def work(): raise TypeError('an integer is needed')"),
        ("import os\ndef work(): os.make_fragment", "import os\ndef work(): os.OpError"),
        ("import gone_a", "import gone_b"),
        ("import ctypes\ndef work(): ctypes.string_at(0)", "import os\ndef work(): os.abort()"),
        ("def work(): assert 1 + 1 == 3", "def work(): assert not work"),
        (BANNER.format(f"Compilation failed: {CORE}"), BANNER.format("Compilation failed: ptxas ran out of registers")),
    ],
)
def test_different_failures(failure, one, other):
    one, other = failure(one), failure(other)
    assert not same_failure(one, other) and not same_failure(other, one), (one, other)


@pytest.mark.parametrize(
    "script",
    [
        "import lib\nif lib.n: raise RuntimeError('CUDA error 700')\nraise RuntimeError('CUDA error 2')",
        "import lib, unittest\nt = unittest.TestCase()\nt.assertEqual(lib.n, 0)\nt.assertEqual(lib.n, 1)",
        "import lib\nfor n, name in enumerate(['add', 'mul']):\n    assert lib.n == n, name",
        "import subprocess, sys\nsubprocess.run([sys.executable, '-c', 'import lib; exit(lib.said)'], check=True)",
        "import lib, sys\nprint(lib.said)\nsys.exit('Tests failed, see the output above')",
        "import lib, sys\nsys.exit(lib.said + '\\nmake: *** [Makefile:2: test] Error 1')",
    ],
)
def test_one_reproducer_or_wrapper_can_fail_in_two_ways(failure, script):
    one = failure("n, said = 0, 'error: database is unreachable'", script)
    other, again = (failure("n, said = 1, 'error: tensor shape mismatch'", script) for _ in range(2))
    assert same_failure(other, again) and not same_failure(one, other), (one, other)


def test_the_error_that_ended_the_process_counts(failure):
    library = """
        import traceback, warnings
        def work():
            try:
                import optional
            except ImportError:
                traceback.print_exc()
            warnings.warn("this will fail in the future")
            raise LookupError("no kernel for 4096 threads")
    """
    assert failure(library).text == "LookupError: no kernel for <n> threads"


def test_pytests_own_output_is_read(failure):
    found = failure("def test_it():\n    raise OSError('device lost')", "import pytest\nexit(pytest.main(['lib.py']))")
    assert (found.text, found.place) == ("OSError: device lost", "lib.py:test_it")
