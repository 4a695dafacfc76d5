"""Neurons, surrogates, models and the trainer: the only stage that imports torch."""
