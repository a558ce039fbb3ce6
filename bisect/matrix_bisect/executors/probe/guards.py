"""Tells our hooks inside the command which code is under test, so that no other copy of it is imported."""

from __future__ import annotations

import os

from matrix_bisect.envs.venv.activation import guard
from matrix_bisect.envs.venv.environment import Environment
from matrix_bisect.model.probe import Probe

from .planner import Plan


def guarded_packages(probe: Probe, plan: Plan, environment: Environment) -> list[str]:
    """Return the packages that a source folder of the same name must not stand in for."""
    names = list(probe.recipe.wanted.subjects)
    for name, wheel in plan.wheels.items():
        # The project's checkout is the same code as its wheel once it has the compiled files, and may hold tests.
        checkout_has_binaries = wheel.product.layout and wheel.source.commit
        checkout_lacks_binaries = environment.members[name].compiled and not checkout_has_binaries
        if wheel.source.package or checkout_lacks_binaries:
            names.append(name)
    return names


def hook_variables(probe: Probe, plan: Plan, environment: Environment, guarded: list[str]) -> dict[str, str]:
    """Return the variables that our import guard and our pytest plugin read."""
    resolution = plan.resolution
    assert resolution
    modules = [guard(environment, resolution, guarded)]
    folders = []
    for name, wheel in plan.wheels.items():
        product = wheel.product
        if product.site and name in guarded:  # its files were copied, and the wheel only points to them
            folders.append(str(product.site))
            if product.layout:
                modules += product.layout.modules
    variables = {
        "BISECT_GUARD": ",".join(filter(None, modules)),
        "BISECT_GUARD_PATH": os.pathsep.join(folders),
        "BISECT_MARKERS": ",".join(plan.markers),
    }

    project = probe.recipe.project
    judges_coverage = any("--cov-fail-under" in word for command in probe.commands for word in command)
    if project and project.tests and not judges_coverage:
        variables["BISECT_PART_OF_SUITE"] = "1"
    if project and project.declared and project.commit:
        variables["BISECT_OWN_MODULES"] = guard(environment, resolution, [*plan.wheels, *guarded])
    return variables
