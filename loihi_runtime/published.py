"""Published Loihi 2 measurements from lava-dl's notebooks, on which the estimates of time and idle power rest."""

HELD_STATIC_WATTS = 0.23  # PilotNet, with the input held on the chip
HELD_TICK_SECONDS = 153e-6  # the same run
HOST_FED_WATTS = 0.28  # PilotNet, fed from the host; no dynamic power could be told from it
START_SECONDS = 20  # PilotNet, to load the board

# The Oxford notebook has our wiring, and took 8 ms a tick for 200 inputs. We send about a hundred times as many.
FASTEST_TICK_SECONDS, SLOWEST_TICK_SECONDS = 0.008, 0.8
MIDDLE_TICK_SECONDS = 0.08  # their geometric mean, for where one figure is needed
