"""Histogram-based gradient boosting.

    estimators, ranker    the public classes; `base` validates the arguments, calls the trainer and stores the model
    auto_training         the automatic fit: it runs the `trials` of several `members`, and `averaging` merges them
    training              the trainer, which uses `early_stopping`, `scoring` and `callbacks`
    booster               one boosting run, which divides the rows into a shard for each thread
    training_loop         the kernels of a round: the gradient, grow and leaf steps
    bin_mapper            the bin edges of each feature
    quantization          gradients and hessians as integers
    histograms            builds a node's histogram
    splitting             chooses a node's split from its histogram
    grower                grows a tree; data_parallel extends it to several processes
    projection, replay    one tree for several outputs, and a tree whose splits a trial has chosen
    leaf_values           computes the leaf values
    intervals             conformal intervals from the held-out errors
    model                 the fitted model

The losses are in `hedgerow._loss.losses`.
"""
