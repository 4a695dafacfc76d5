"""SpikeNet's forward and backward pass as CPU kernels. Their plain twin is the module's own `forward`."""
