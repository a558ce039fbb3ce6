"""
Container images.

We stay outside. Each command that belongs to a point starts in a container of its own: uv, a build, a step of the
setup, the test. Our cache and the user's folder are mounted under their own paths, so files pass through those.

`pulling` pins a reference and gives a `container`. `runtimes` has the programs that can start one. `contents` reads
what an image holds, and `tags` what a repository holds.
"""
