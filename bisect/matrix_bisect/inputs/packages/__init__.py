"""
One reader for each way in which people write down an environment: locks, requirements files and pastes.

To add a format, write a `Reader` (source.py) in a file of its own, and add it to `READERS` in requirements.py.
pipenv.py is a small example.
"""
