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

_SECONDS_TO_CONNECT = 10.0
_SECONDS_TO_JOIN = 45.0
_HTTP2_GREETING = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
# What Ray's head may answer with: nothing, a short HTTP/2 frame, or a TLS alert.
_FIRST_BYTES_OF_RAY = (b"", b"\x00", b"\x15")
_LONGEST_SOCKET_FOLDER = 19  # Ray's sockets lie deep inside it, and the path of a socket must be short
_FOR_ANY_CLUSTER = {
    # Under `uv run`, Ray would upload the current folder and make each node install the user's project.
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    "RAY_ENABLE_AUTO_CONNECT": "0",  # or a late call would start a cluster of its own
}
_FOR_A_PRIVATE_CLUSTER = {
    **_FOR_ANY_CLUSTER,
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # despite its name, this keeps it on loopback on Linux too
}
_QUIET = {"log_to_driver": False, "logging_level": logging.ERROR}


@contextlib.contextmanager
def connect(address: str | None, cpus: int) -> Iterator[None]:
    """
    Stay connected to the cluster at an address, or else to a private one with this many CPUs.

    If the calling program has connected to Ray by itself, that connection is used and left open.
    """
    with contextlib.ExitStack() as stack:
        with _variables(_FOR_ANY_CLUSTER if address else _FOR_A_PRIVATE_CLUSTER):
            try:
                import ray
            except ImportError:
                raise UsageError("--executor ray needs Ray: install matrix-bisect[ray], or pip install ray") from None
            if not ray.is_initialized():
                stack.enter_context(_silence())
                with _own_signals(), _masked_command_line():
                    if address:
                        _join(address)
                    else:
                        _start_private(cpus, stack)
                stack.callback(ray.shutdown)
        yield


def _start_private(cpus: int, stack: contextlib.ExitStack) -> None:
    import ray

    parent = tempfile.gettempdir()
    if len(parent) > _LONGEST_SOCKET_FOLDER:
        parent = "/tmp"
    folder = tempfile.mkdtemp(prefix="ray-", dir=parent)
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
        _check_port(address)
    joined: futures.Future[Any] = futures.Future()

    def work() -> None:
        try:
            joined.set_result(ray.init(address, **_QUIET))
        except Exception as error:
            joined.set_exception(error)

    # Ray tries again for many minutes, and has no option that limits it.
    threading.Thread(target=work, daemon=True).start()
    try:
        futures.wait([joined], _SECONDS_TO_JOIN)
    finally:
        if not joined.done():
            atexit.unregister(ray.shutdown)  # it would wait for the attempt
    problem = joined.exception() if joined.done() else f"no answer in {_SECONDS_TO_JOIN:.0f} s"
    if problem:
        raise InfraError(
            f"cannot join the Ray cluster at {address}: {shorten(str(problem), 400)}. This machine must be one of "
            "its nodes, with the same Ray and Python: `ray start --address ADDRESS --num-cpus 0` makes it one"
        )


def _check_port(address: str) -> None:
    """Raise at once if the port is closed, silent or some other server's. Ray itself would take minutes."""
    try:
        parts = urlsplit(address if "://" in address else f"//{address}")
        host, port = parts.hostname, parts.port
    except ValueError:
        host = port = None
    if not host or not port:
        raise UsageError(f"{address!r} is no address of a Ray cluster; write HOST:PORT, or auto")
    try:
        with socket.create_connection((host, port), _SECONDS_TO_CONNECT) as connection:
            connection.sendall(_HTTP2_GREETING)
            with contextlib.suppress(ConnectionResetError):  # as a cluster that speaks TLS may
                answer = connection.recv(9)
                if answer[:1] not in _FIRST_BYTES_OF_RAY:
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
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


@contextlib.contextmanager
def _own_signals() -> Iterator[None]:
    """Get our handler of SIGTERM back. Ray's would exit without the clean-up and the partial result."""
    handler = signal.getsignal(signal.SIGTERM)
    try:
        yield
    finally:
        if handler is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)


@contextlib.contextmanager
def _silence() -> Iterator[None]:
    """Keep Ray off stdout. Whatever its options, it would announce a dead node in the middle of `--json -`."""
    from ray._private import worker

    before = getattr(worker, "_worker_logs_enabled", True)
    worker._worker_logs_enabled = False
    try:
        yield
    finally:
        worker._worker_logs_enabled = before


@contextlib.contextmanager
def _masked_command_line() -> Iterator[None]:
    """Mask the secrets in our command line, such as a password in `--index-url`. Ray shows it to the whole cluster."""
    from ray._private import utils

    original = getattr(utils, "get_entrypoint_name", str)
    utils.get_entrypoint_name = lambda: redact(original())
    try:
        yield
    finally:
        utils.get_entrypoint_name = original
