"""
Drives the search for steps in measured numbers, in any space.

`driver` runs it, `readings` turns trials into the runs of each metric, `proof` holds its steps against clean builds,
`words` says what came of it, and `each_step` has a space follow one step after another.
"""
