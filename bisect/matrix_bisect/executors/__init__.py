"""
Takes a probe to its outcome, here or on another machine.

`protocol` says what an executor is, and `local` is the smallest one. Every executor ends in `probe`, on the machine
that runs the command. `remote` has what any executor needs to reach another machine, and `ray` builds on it.
"""
