"""The stages of an integer network. A back end runs the spiking ones, and the host runs the rest."""
