"""The exact tree builder, which scores every cut of the ranked columns, for single trees and ensembles.

Three builders write trees: `builder` (CART, which `workspace` runs), `multiway` (ID3 and C4.5) and `stumps` (AdaBoost).
A node's split is chosen by `column_search.find_best_split`, or for ID3 and C4.5 by `gain_ratio.find_best_column`. For
each column, they use these modules in order:

1. `feature_sampler` selects the column. In a binary tree, `score_bounds` may then exclude it.
2. `feature_access` fetches the keys (ranks) of the node's rows.
3. `buckets` orders the keys without sorting them.
4. A `criterion` scores every cut between the buckets, or `categorical` scores subsets of them.
"""
