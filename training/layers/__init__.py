"""Layers: each has a `forward` and knows its integer form. `spikeloom.nn` lists the public ones."""
