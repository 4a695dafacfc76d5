"""The integer network as C99, generated from templates."""
