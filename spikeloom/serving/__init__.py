"""Serves a run on a live stream: scores events as they arrive, and stores their histories."""
