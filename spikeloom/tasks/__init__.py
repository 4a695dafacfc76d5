"""Tasks: what a network learns, with its batches, loss, decision rule, scores and simple baselines."""
