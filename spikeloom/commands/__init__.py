"""The commands, one module each, and what they share. `spikeloom` exports them."""
