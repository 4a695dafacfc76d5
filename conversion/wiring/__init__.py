"""The chip's graph as plain data, and how a spiking stage is lowered to it. Nothing here imports Lava.

A tick is one of Lava's time steps. Each synapse delays a spike by one tick, so a sample takes a cycle of ticks.
"""
