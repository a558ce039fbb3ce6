"""
Runs probes on the nodes of a Ray cluster, with no shared disk.

On the driver, `executor` takes a seat from the `fleet`, `shipping` sends the probe's `cargo`, and a `node` is
spoken to through its `relay`, the only Ray actor. Behind it the `agent` runs the probe in a `mirror` of the
driver's files, by the same path as the local executor.
"""

from .executor import RayExecutor

__all__ = ["RayExecutor"]
