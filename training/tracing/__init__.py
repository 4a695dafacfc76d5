"""From a model's `forward` to its checkpoint, and back."""
