"""`serving.py port` prints a free port. `serving.py wait PID PORT URL` waits until a server is ready."""

import os
import socket
import sys
import time
import urllib.request

_LOOPBACK = "127.0.0.1"


def free_port() -> int:
    """Return a port on which nothing listens."""
    with socket.socket() as listener:
        listener.bind((_LOOPBACK, 0))
        return int(listener.getsockname()[1])


def is_ready(port: int, url: str) -> bool:
    """Return whether the URL answers. Without one, return whether the port is open."""
    try:
        if url:
            without_proxies = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            without_proxies.open(url, timeout=10).close()
        else:
            socket.create_connection((_LOOPBACK, port), timeout=10).close()
    except OSError:
        return False
    return True


def wait(pid: int, port: int, url: str) -> None:
    """Return once the server is ready, and exit if it ends before that."""
    while not is_ready(port, url):
        try:
            os.kill(pid, 0)
        except ProcessLookupError:
            sys.exit("The server ended before it was ready.")
        time.sleep(0.1)


if __name__ == "__main__":
    if sys.argv[1] == "port":
        print(free_port())
    else:
        wait(int(sys.argv[2]), int(sys.argv[3]), sys.argv[4])
