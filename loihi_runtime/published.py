"""What lava-dl's PilotNet notebooks measured on a Loihi 2: the basis of our estimates of time and idle power."""

HELD_STATIC_WATTS = 0.23  # with the input held on the chip
HOST_FED_WATTS = 0.28  # fed from the host, no dynamic power could be told from it
HOST_FED_TICK_SECONDS = 0.059
