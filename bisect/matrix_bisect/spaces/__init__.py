"""
What can be searched: commits, releases, pins, axes, values and variables.

Each follows `hunt.descent.Space`. table.py lists those that a user's two ends can name; values.py is the smallest.
"""
