"""The task of giving each node a class."""
