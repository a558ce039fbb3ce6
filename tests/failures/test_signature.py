"""Whether two failures are the same one, from the output of real processes."""

import subprocess
import sys
import textwrap
from dataclasses import replace

import pytest

from kit import write
from matrix_bisect.failures.codes import codes_in
from matrix_bisect.failures.signature import common_text, of_output, same_failure

BANNER = "import sys; sys.exit({!r})"
CORE = "Unsupported architecture sm_110a for tcgen05 instructions"
NUMERIC = """
    def assert_close(actual, expected, err_msg='', **options):
        if actual != expected:
            raise AssertionError(f"Tensor-likes are not close!\\n{err_msg}\\nGreatest difference: {actual - expected}")
    def launch(fits):
        assert fits, "the kernel needs more shared memory"
    def seeded(test):
        return lambda: test()
"""


@pytest.fixture
def failure(tmp_path):
    def run(library, script="import lib\nlib.work()"):
        folder = tmp_path / str(len(list(tmp_path.iterdir())))
        folder.mkdir()
        (folder / "lib.py").write_text(textwrap.dedent(library))
        (folder / "repro.py").write_text(script)
        write(folder, {"site-packages/numeric.py": NUMERIC})
        command = [sys.executable, "-X", "faulthandler", "repro.py"]
        done = subprocess.run(command, cwd=folder, env={"PYTHONPATH": "site-packages"}, capture_output=True, text=True)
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
        pytest.param(
            "def work(): raise ValueError('bad shape')",
            "class ShapeError(ValueError): pass\ndef work(): raise ShapeError('bad shape')",
            id="a subclass",
        ),
        pytest.param(
            "def work(): raise KeyError(3)",
            "class Missing(KeyError): pass\ndef work(): raise Missing(3)",
            id="a subclass without words",
        ),
        pytest.param(
            "def work(): raise OSError('no weights')",
            "def work(): raise FileNotFoundError('no weights here')",
            id="a built-in subclass",
        ),
        pytest.param(
            "def work(): raise RuntimeError('launch failed with error 700 after 12 ms')",
            "def work(): raise RuntimeError('could not launch: error 700 after 3456 ms')",
            id="one code, reworded",
        ),
        pytest.param(
            "def work(): raise RuntimeError('max error 3 is too large')",
            "def work(): raise RuntimeError('max error 40 is too large')",
            id="a measurement",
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
        ("def work(): raise RuntimeError('CUDA error 2')", "def work(): raise RuntimeError('CUDA error 700')"),
        (BANNER.format("launch failed\nerror code: 10001"), BANNER.format("launch failed\nerror code: 10002")),
        ("def work(): raise ValueError('bad shape')", "def work(): raise TypeError('bad shape')"),
        ("def work(): raise ValueError('bad shape')", "class Own(ValueError): pass\ndef work(): raise Own('bad key')"),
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
    assert failure(library).text == "LookupError: no kernel for 4096 threads"


def test_pytests_own_output_is_read(failure):
    found = failure("def test_it():\n    raise OSError('device lost')", "import pytest\nexit(pytest.main(['lib.py']))")
    assert (found.text, found.place) == ("OSError: device lost", "lib.py:test_it")


FIRST_FAILS, SECOND_FAILS = "a, b = 2, 1", "a, b = 1, 2"
IMPORTS = "from lib import a, b\nfrom numeric import *\n"


@pytest.mark.parametrize(
    "checks",
    [
        "assert_close(a, 1)\nassert_close(b, 1)",
        "assert_close(\n    a, 1\n)\nassert_close(\n    b, 1\n)",
        "out = a\nassert_close(out, 1)\nout = b\nassert_close(out, 1)",
        "out = a\nassert out == 1, 'wrong result'\nout = b\nassert out == 1, 'wrong result'",
        "assert (\n    a == 1\n)\nassert (\n    b == 1\n)",
        "def near(x): assert_close(x, 1)\ndef main():\n    near(a)\n    near(b)\nmain()",
        "@seeded\ndef test():\n    assert_close(a, 1)\n    assert_close(b, 1)\ntest()",
        "if a != 1:\n    raise RuntimeError('wrong result')\nif b != 1:\n    raise RuntimeError('wrong result')",
    ],
)
def test_two_checks_in_one_test_are_two_failures(failure, checks):
    first, second = failure(FIRST_FAILS, IMPORTS + checks), failure(SECOND_FAILS, IMPORTS + checks)
    edited = IMPORTS + "unrelated = 0\n\n" + checks
    assert not same_failure(first, second) and not same_failure(first, failure(SECOND_FAILS, edited))
    assert same_failure(second, failure("a, b = 1, 7.5", edited))


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("assert_close(a,1,name='x')\nassert_close(b,1)", 'assert_close(\n    a,\n    1,\n    name="x",\n)  # why'),
        ("assert a==1\nassert (\n    b==1\n)", "assert (\n    a == 1\n)\nassert b == 1"),
        ("assert_close(a, 1)\nassert_close(b, 1)", "assert_close(b, 1)\nassert_close(a, 1)"),
        ("assert_close(a, 1)\nassert_close(b, 1)", "assert_close(a, 1, atol=0.1)\nassert_close(b, 1)"),
    ],
)
def test_a_check_that_was_moved_or_laid_out_anew_is_the_same_check(failure, before, after):
    one, other = failure(FIRST_FAILS, IMPORTS + before), failure(FIRST_FAILS, IMPORTS + after)
    assert same_failure(one, other) and same_failure(other, one), (one, other)


def test_one_check_in_a_loop_fails_for_the_case_that_it_names(failure):
    loop = IMPORTS + "for name, x in [('forward', a), ('backward', b)]:\n    assert_close(x, 1, err_msg=name)"
    first = failure(FIRST_FAILS, loop)
    assert same_failure(first, failure("a, b = 5, 1", loop)) and not same_failure(first, failure(SECOND_FAILS, loop))


def test_checks_are_told_apart_in_the_output_of_a_pytest_whose_source_is_out_of_reach():
    def printed(line):
        output = f"    def test_it():\n>       {line}\nE       AssertionError: Arrays are not close\n\nt.py:3: Error\n"
        return of_output(1, "", output)

    first = printed("assert_close(a, 1)")
    assert same_failure(first, printed("assert_close(")) and not same_failure(first, printed("assert_close(b, 1)"))


def test_an_error_inside_a_library_is_one_failure_from_whichever_line(failure):
    script = IMPORTS + "launch(a == 1)\nlaunch(b == 1)"
    assert same_failure(failure(FIRST_FAILS, script), failure(SECOND_FAILS, script))


@pytest.mark.parametrize(
    ("line", "codes"),
    [
        ("CUDA error 700: an illegal access at 0x7f001234", ["700"]),
        ("cuLaunch failed, error: 700", ["700"]),
        ("[Errno 13] Permission denied", ["13"]),
        ("launch failed (error code = 0x2bc) after 12 ms", ["700"]),
        ("status_code=503, rc=-11.", ["503", "-11"]),
        ("404 Client Error: Not Found", ["404"]),
        ("error[E0308]: mismatched types", ["E0308"]),
        ("CUBLAS_STATUS_ALLOC_FAILED when calling cublasCreate", ["CUBLAS_STATUS_ALLOC_FAILED"]),
        ("error 0.5, max error 3, error 7 > 2, error 30%, error 1e-3, error 12 ms", []),
        ("ORA-00942: cudaMalloc returned 2", ["2", "ORA-00942"]),
        ("error: 3 tests failed, error 2 of 5, add() returned 5, expected 4", []),
        ("error 2026-01-02 12:00:01: status 3/10, error at 0x7f001234, error 0x7f0012345678", []),
    ],
)
def test_a_code_is_no_measurement_address_or_duration(line, codes):
    assert list(codes_in(line)) == codes


def test_people_see_the_real_message(failure):
    message = "no buffer at 0x7f001234 in /tmp/tmpab12cd34/x.py after 1.5 s"
    found = failure(f"def work(): raise OSError({message!r})")
    stored_long_ago = replace(found, text="OSError: no buffer at <address> in <tmp>/x.py after <n> s")
    assert common_text([found, failure("def work(): raise OSError(2)")]) == f"OSError: {message}"
    assert common_text([stored_long_ago, found]) == f"OSError: {message}"
    assert found.message == message
