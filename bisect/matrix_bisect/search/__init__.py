"""
Takes observations, and returns the next probes or the answer. Nothing here does I/O.

`boundary.py` is the place to start. It finds where a failure begins in a graph of candidates, with the help of
`problem`, `knowledge`, `posterior`, `prior`, `decision`, `proposals` and `choice`. The other files each stand alone.
"""
