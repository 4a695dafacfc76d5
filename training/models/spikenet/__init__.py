"""SpikeNet, for the nodes of a temporal graph."""
