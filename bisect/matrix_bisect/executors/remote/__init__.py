"""
What any executor needs that runs probes on other machines, with no shared disk. Nothing here knows of Ray.

The user's machine is the driver, and each of the others is a node.

On the driver, the `packer` lists what a probe needs as an `upload`. A `node` is sent the `code` of this package,
and then by `shipping` what it lacks of the upload. `following` brings the log and the outcome back.

On a node, the `server` passes the driver's `messages` to the `agent`. The agent keeps the files in a `mirror`, and
runs the probe in the same way as the local executor.

An executor supplies only the transport: a subclass of `node.Node` that starts the server and carries bytes to it.
"""
