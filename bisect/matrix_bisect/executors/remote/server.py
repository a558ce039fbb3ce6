"""The main loop of the agent's process."""

from __future__ import annotations

import contextlib
import os
import pickle
import threading
import traceback
from multiprocessing.connection import Connection

from matrix_bisect.envs.errors import SetupFailed
from matrix_bisect.support.errors import BisectError, UsageError
from matrix_bisect.support.secrets import learn_variables, redact

from .agent import Agent
from .messages import Refusal


def serve(descriptor: int) -> None:
    """
    Answer the questions that arrive on an inherited connection, each in a thread of its own, until it is closed.

    A question comes with a number, and its answer goes back with the same one.
    """
    learn_variables()
    os.set_inheritable(descriptor, False)
    connection = Connection(descriptor)
    agent = Agent()
    sending = threading.Lock()

    def reply(number: int, question: bytes) -> None:
        answer = pickle.dumps(_answer(agent, question))
        with sending, contextlib.suppress(OSError):
            connection.send((number, answer))

    with contextlib.suppress(EOFError, OSError):
        while True:
            threading.Thread(target=reply, args=connection.recv(), daemon=True).start()
    agent.close()


def _answer(agent: Agent, question: bytes) -> object:
    """Call the method that a question names. Return its value, or a Refusal if it raised."""
    try:
        method, arguments = pickle.loads(question)
        return method(agent, *arguments)
    except SetupFailed as failure:
        return Refusal(failure.kind, redact(failure.reason))
    except (BisectError, OSError) as error:
        return Refusal("infra", redact(str(error)), is_usage_error=isinstance(error, UsageError))
    except Exception:
        return Refusal("infra", redact(traceback.format_exc()))
