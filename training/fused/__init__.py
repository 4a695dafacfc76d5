"""The forward and backward passes of SpikeNet and StreamNet as fused CPU kernels.

Their plain twin is each module's own `forward`. `visits.py` explains how they divide the work.
"""
