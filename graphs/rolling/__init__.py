"""The default computed features: blocks that each keep one thing that a graph says, and move on with it."""
