"""Estimates whether a network fits Loihi 2, and runs it there. A tick is one of Lava's time steps."""
