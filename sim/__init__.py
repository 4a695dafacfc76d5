"""Back ends that run an integer network on the CPU, and their comparison."""
