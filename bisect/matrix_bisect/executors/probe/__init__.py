"""
The one path from a probe to its outcome, on the machine that runs it.

`runner` takes four steps. The `planner` checks out the sources, and its `assembly` settles every package. The
`preparer` installs them and sets the `stage`. `attempts` runs the commands. `health` asks whether a failure was the
machine's fault.
"""
