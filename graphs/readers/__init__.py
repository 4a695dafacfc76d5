"""Files and Python objects into a `Dataset`."""
