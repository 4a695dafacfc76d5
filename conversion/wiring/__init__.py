"""The chip's graph as plain data, and how a spiking stage becomes one. Nothing here imports Lava."""
