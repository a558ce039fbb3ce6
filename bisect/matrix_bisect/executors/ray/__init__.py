"""
Runs probes on the nodes of a Ray cluster. `executors.remote` does all that is not particular to Ray.

The `executor` takes a seat from the `fleet`, and holds its `resources` through `reservations`. It speaks to each
`node` through a `relay`, which is the only Ray actor.

Ray is optional, and reads some variables as it is imported. So `connection` imports it first, and the other modules
import it inside their functions.
"""
