"""The tasks whose examples are queries about a stream of events."""
