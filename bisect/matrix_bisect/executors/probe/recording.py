"""Runs a probe's commands with all that goes on around them: the server, the meters and the saving of files."""

from __future__ import annotations

import contextlib
from dataclasses import replace

from matrix_bisect.envs.jobs import Job
from matrix_bisect.model.events import Activity
from matrix_bisect.model.probe import Outcome, Probe
from matrix_bisect.support.files import files_folder, remove
from matrix_bisect.support.process import Tree

from .attempts import Attempts
from .meters import metering
from .saving import Saver
from .server import RunningServer, with_a_port
from .stage import Stage


def run_and_record(probe: Probe, stage: Stage, job: Job) -> Outcome:
    """Return the outcome of a probe's commands, with the numbers and the files that the probe asks for."""
    remove(files_folder(job.log))  # this may be a second try
    saver = Saver(probe, stage, job)
    tree = Tree()
    with saver.watching():
        with contextlib.ExitStack() as running:
            probe, stage = running.enter_context(with_a_port(probe, stage, job.control))
            meters = running.enter_context(metering(probe.measure, tree, stage.variables))
            server = None
            if probe.server:
                job.control.report(Activity("setting up", "the server"))
                server = running.enter_context(RunningServer(probe, stage, job, tree))
                if failure := server.wait_until_ready():
                    return failure
            job.control.report(Activity("running"))
            outcome = Attempts(probe, stage, job, tree, saver.stdout).run()
            if server:
                outcome = server.held_against(outcome)

        measured = {name: float(meter.peak) for name, meter in meters.items()}
        if "time" in probe.measure:
            measured["time"] = outcome.seconds
        return saver.save(replace(outcome, measured=measured))
