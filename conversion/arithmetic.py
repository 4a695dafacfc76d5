"""The two arithmetics in which an integer network can compute."""

from typing import Literal

Arithmetic = Literal["chip", "simulator"]
"""In `chip`, no synapse rounds, so Loihi 2 and Lava's simulator agree. In `simulator`, a sum is floored after its
synapses, which keeps finer weights but is exact only in the simulator. Format version 1 had only the second.
"""
