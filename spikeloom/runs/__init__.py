"""The run folder: its files, how they are replaced, and its summary."""
