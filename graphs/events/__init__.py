"""Event streams: what is remembered of each node, and the spikes that a query gets from it."""
