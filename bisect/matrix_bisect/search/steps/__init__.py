"""
The search for the steps in a noisy number. `search.py` is the place to start.

`runs` holds what was measured, `levels` estimates each node's number from it, `pairs` tests whether two nodes differ,
`lines` lays a commit graph out as lines, and `blame` picks the culprits among the changes that were found.
"""
