"""Traces a model's `forward` into a checkpoint, and rebuilds the model from one."""
