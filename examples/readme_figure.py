"""Draws the README's figure, a small tree fitted to the penguins dataset. Run it from the repository root."""

from hedgerow import plot, read_table
from hedgerow.tree import DecisionTreeClassifier

X, y = read_table("examples/penguins.csv", target="species")
tree = DecisionTreeClassifier(max_depth=2).fit(X, y)
plot.tree(tree, "docs/penguins.svg")
