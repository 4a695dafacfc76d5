"""GSAT, graph attention that spiking neurons compute."""
