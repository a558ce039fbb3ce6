"""
Reproducers: folders that show a failure on a machine which has never seen this tool.

`make.py` tells the story. A `Subject` says what is to be shown. `sources.py`, `packages.py`, `variables.py` and
`running.py` each write their part of `run.sh`, and put the files that it needs in a `Folder`. `check.py` runs it.
"""
