"""Chooses and fits derived features. `_table/expressions.py` defines what they are."""
