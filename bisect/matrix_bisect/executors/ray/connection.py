"""Joins a Ray cluster, or starts a private one."""

from __future__ import annotations

import atexit
import contextlib
import logging
import os
import shutil
import signal
import socket
import tempfile
import threading
from collections.abc import Iterator, Mapping
from concurrent import futures
from typing import Any
from urllib.parse import urlsplit

from matrix_bisect.support.errors import InfraError, UsageError
from matrix_bisect.support.secrets import redact
from matrix_bisect.support.text import shorten

_KNOCK = 10.0
_PATIENCE = 45.0
_HTTP2_GREETING = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
# Under `uv run`, Ray would upload the current folder and make each node install the user's project.
_ALWAYS = {"RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0"}
_ALWAYS |= {"RAY_ENABLE_AUTO_CONNECT": "0"}  # or a late call would start a cluster of its own
# Despite its name, the second one keeps a cluster on the loopback interface on Linux too.
_PRIVATE = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
_QUIET = {"log_to_driver": False, "logging_level": logging.ERROR}


@contextlib.contextmanager
def connect(address: str | None, cpus: int) -> Iterator[None]:
    """Without an address, a private cluster with this many CPUs. A program's own connection is left as it is."""
    with contextlib.ExitStack() as stack:
        with _variables(_ALWAYS if address else _ALWAYS | _PRIVATE):
            try:
                import ray
            except ImportError:
                raise UsageError("--executor ray needs Ray: install matrix-bisect[ray], or pip install ray") from None
            if not ray.is_initialized():
                stack.enter_context(_silence())
                with _own_signals(), _masked_command_line():
                    _join(address) if address else _start(cpus, stack)
                stack.callback(ray.shutdown)
        yield


def _start(cpus: int, stack: contextlib.ExitStack) -> None:
    import ray

    # Ray's sockets lie in this folder, and the path of a socket must be short.
    folder = tempfile.mkdtemp(prefix="ray-", dir=None if len(tempfile.gettempdir()) < 20 else "/tmp")
    stack.callback(shutil.rmtree, folder, ignore_errors=True)
    try:
        ray.init(
            "local", num_cpus=cpus, include_dashboard=False, object_store_memory=256 << 20, _temp_dir=folder, **_QUIET
        )
    except Exception as error:
        ray.shutdown()
        raise InfraError(f"cannot start a private Ray cluster: {shorten(str(error), 400)}") from None


def _join(address: str) -> None:
    import ray

    if address != "auto":
        _knock(address)
    joined: futures.Future[Any] = futures.Future()

    def work() -> None:
        try:
            joined.set_result(ray.init(address, **_QUIET))
        except Exception as error:
            joined.set_exception(error)

    # Ray tries again for many minutes, and has no option that limits it.
    threading.Thread(target=work, daemon=True).start()
    try:
        futures.wait([joined], _PATIENCE)
    finally:
        if not joined.done():
            atexit.unregister(ray.shutdown)  # it would wait for the attempt
    problem = joined.exception() if joined.done() else f"no answer in {_PATIENCE:.0f} s"
    if problem:
        raise InfraError(
            f"cannot join the Ray cluster at {address}: {shorten(str(problem), 400)}. This machine must be one of "
            "its nodes, with the same Ray and Python: `ray start --address ADDRESS --num-cpus 0` makes it one"
        )


def _knock(address: str) -> None:
    """Tells at once a port that is closed, silent or some other server's."""
    try:
        parts = urlsplit(address if "://" in address else f"//{address}")
        host, port = parts.hostname, parts.port
    except ValueError:
        host = port = None
    if not host or not port:
        raise UsageError(f"{address!r} is no address of a Ray cluster; write HOST:PORT, or auto")
    try:
        with socket.create_connection((host, port), _KNOCK) as connection:
            connection.sendall(_HTTP2_GREETING)
            with contextlib.suppress(ConnectionResetError):  # as a cluster that speaks TLS may
                answer = connection.recv(9)
                if answer[:1] not in (b"", b"\x00", b"\x15"):  # a short HTTP/2 frame, or a TLS alert
                    raise OSError("that is another kind of server, such as the dashboard")
    except OSError as error:
        raise InfraError(
            f"no Ray cluster answers at {address}: {error.strerror or error}. "
            "Give the address that `ray start --head` printed"
        ) from None


@contextlib.contextmanager
def _variables(variables: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, value in before.items():
            os.environ.pop(name, None) if value is None else os.environ.update({name: value})


@contextlib.contextmanager
def _own_signals() -> Iterator[None]:
    """Ray takes SIGTERM over, and would exit without the clean-up and the partial result."""
    handler = signal.getsignal(signal.SIGTERM)
    try:
        yield
    finally:
        if handler is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)


@contextlib.contextmanager
def _silence() -> Iterator[None]:
    """Whatever its options, Ray announces a dead node on stdout, which may be in the middle of `--json -`."""
    from ray._private import worker

    before, worker._worker_logs_enabled = getattr(worker, "_worker_logs_enabled", True), False
    try:
        yield
    finally:
        worker._worker_logs_enabled = before


@contextlib.contextmanager
def _masked_command_line() -> Iterator[None]:
    """Ray shows a driver's command line to the whole cluster, and `--index-url` may hold a password."""
    from ray._private import utils

    original = getattr(utils, "get_entrypoint_name", str)
    utils.get_entrypoint_name = lambda: redact(original())
    try:
        yield
    finally:
        utils.get_entrypoint_name = original
