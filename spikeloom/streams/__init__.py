"""Live streams: answering events as they come, and keeping what has been seen."""
