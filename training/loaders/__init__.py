"""Loaders, which turn a graph into a model's batches."""
