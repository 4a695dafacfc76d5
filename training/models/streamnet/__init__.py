"""StreamNet: SpikeNet's neuron, stepping over the latest events around a query."""
