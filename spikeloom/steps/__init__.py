"""The commands, one module each. `spikeloom` exports them."""
