"""Judges say whether an outcome is good or bad. base.py has what each must do, and table.py lists them."""
