"""Post-pruning. Each method is written once, against the fitted-tree format."""
