"""
Runs probes as Slurm jobs, on a file system that the nodes share with this machine.

Nodes often have no network. So the driver, which is the user's machine, checks out, builds and installs as the
local executor does. Only a probe's commands run in its job.

The `executor` asks the `cluster` where a probe fits, by the `cards` that its nodes have. The `runner` prepares the
probe, leaves an order in a job's `folder`, and submits the job with the user's `flags`. On the node, the `worker`
carries the order out, while the driver is `following` it through the folder and the `queue`. The job may then
wait among the `spares` for another order. Only `commands` calls Slurm.
"""
