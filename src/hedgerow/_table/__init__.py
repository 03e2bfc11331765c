"""Input validation and encoding: from the user's containers to a `Dataset`, and its ranks, bins and folds.

X passes once through each stage, in this order:

1. `containers` opens it as an array, a sparse matrix or a narwhals frame.
2. `raw_features` gives those one interface: a numeric table if X has only numbers, and otherwise a list of columns.
3. `column_reader` converts each such column to NumPy, and detects its kind.
4. `schema` infers or checks each column's type and levels, and encodes it.
5. `tables` holds the result, which `dataset` joins with the output of `targets` and `split_constraints`.
"""
