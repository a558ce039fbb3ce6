"""--serve and --ready, with real servers on loopback."""

import os
import socket
import sys

import pytest

from kit import alive, wait_for, write
from matrix_bisect.config.options import Options
from matrix_bisect.config.server import server_of
from matrix_bisect.envs.errors import SetupFailed
from matrix_bisect.envs.jobs import Job
from matrix_bisect.executors.probe.recording import run_and_record
from matrix_bisect.executors.probe.stage import Stage
from matrix_bisect.model.probe import Point, Probe, Server
from matrix_bisect.model.recipe import Recipe
from matrix_bisect.support.errors import UsageError

FILES = {
    "server.py": """
        import os, socket, sys, time
        open("pid", "w").write(str(os.getpid()))
        port, mode = int(sys.argv[1]), sys.argv[2]
        print("loading")
        if mode == "broken" or int(os.environ.get("BISECT_VALUE", 0)) >= 2:
            raise RuntimeError("no such kernel")
        weights = b"x" * (50 << 20) if mode == "heavy" else b""
        time.sleep(1 if mode == "heavy" else 0)
        listener = socket.create_server(("127.0.0.1", port))
        while True:
            with listener.accept()[0] as connection:
                request = connection.recv(1000)
                if mode == "fragile" and b"/work" in request:
                    os.abort()
                if request:
                    connection.sendall(b"HTTP/1.0 %d X\\r\\n\\r\\n" % (503 if mode == "stuck" else 200))
    """,
    "client.py": """
        import os, socket, sys
        assert sys.argv[1] == os.environ["BISECT_PORT"]
        connection = socket.create_connection(("127.0.0.1", int(sys.argv[1])))
        connection.sendall(b"GET /work")
        assert b"200" in connection.recv(100)
    """,
}


@pytest.fixture
def serve(tmp_path, monkeypatch):
    """A function that runs the client beside the server in some mode, and returns the outcome."""
    monkeypatch.setenv("BISECT_CACHE", str(tmp_path / "cache"))
    write(tmp_path, FILES)

    def run(mode, ready="http://127.0.0.1:{port}/health", timeout=60):
        server = Server((sys.executable, "-S", "server.py", "{port}", mode), ready)
        client = (sys.executable, "-S", "client.py", "{port}")
        probe = Probe(Recipe(), (client,), str(tmp_path), timeout, measure=("time", "memory"), server=server)
        outcome = run_and_record(probe, Stage(tmp_path, dict(os.environ), Point()), Job(tmp_path / "1.log"))
        assert not alive((tmp_path / "pid").read_text())
        return outcome

    return run


def test_the_servers_memory_counts(serve):
    outcome = serve("heavy", ready="")
    assert outcome.kind == "pass"
    assert outcome.measured["memory"] > 50 << 20


@pytest.mark.parametrize(
    ("mode", "kind", "reason"),
    [
        ("broken", "fail", "the server ended before it was ready: RuntimeError: no such kernel"),
        ("fragile", "crash", "the server ended while the command ran: SIGABRT"),
        ("stuck", "hang", "the server was not ready after"),
    ],
)
def test_a_server_that_fails_is_the_outcome(serve, tmp_path, mode, kind, reason):
    outcome = serve(mode, timeout=1.5 if mode == "stuck" else 60)
    assert (outcome.kind, outcome.ran) == (kind, True)
    assert outcome.reason.startswith(reason)
    assert "loading" in (tmp_path / "1.files/server.log").read_text()
    assert "loading" in (tmp_path / "1.log").read_text()


def test_another_server_on_a_fixed_port_is_never_taken_for_ours(serve):
    with socket.create_server(("127.0.0.1", 0)) as other, pytest.raises(SetupFailed, match="is in use"):
        serve("sound", ready=f"http://127.0.0.1:{other.getsockname()[1]}/")


def test_the_options():
    assert server_of(Options(serve="a b", ready="/up")) == Server(("a", "b"), "http://127.0.0.1:{port}/up")
    with pytest.raises(UsageError, match="--ready needs --serve"):
        server_of(Options(ready="/up"))
    for url in ("health", "http://localhost/", "http://localhost:99999/"):
        with pytest.raises(UsageError, match="give a URL on this machine"):
            server_of(Options(serve="a", ready=url))


def test_a_search_finds_where_the_server_breaks_and_shell_starts_it_again(bisect):
    write(bisect.cwd, FILES)
    ends = ("--good", "value:0", "--bad", "value:3", "--deterministic")
    result = bisect("run", *ends, "--serve", "python server.py {port} sound", "--", "python", "client.py", "{port}")
    assert result.culprits() == [("value", "", "2")]
    assert bisect.text("shell", result.json["id"], "1", "--rerun").status == 0
    again = bisect.text("shell", result.json["id"], "2", "--rerun")
    assert again.status == 1
    assert "no such kernel" in again.err


def test_the_server_does_not_outlive_a_killed_run(bisect):
    write(bisect.cwd, FILES)
    pid = bisect.cwd / "pid"
    ends = ("--good", "value:0", "--bad", "value:1")
    with bisect.fork("run", *ends, "--serve", "python server.py {port} sound", "--", "sleep", "60") as run:
        wait_for(lambda: pid.exists() and pid.read_text())
        run.kill()
    wait_for(lambda: not alive(pid.read_text()))
