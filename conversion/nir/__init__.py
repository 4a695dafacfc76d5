"""NIR, the format in which spiking networks pass between libraries."""
