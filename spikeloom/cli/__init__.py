"""The command line: a thin shell on the Python API."""

import gc
import io
import sys

_OBJECTS_BETWEEN_COLLECTIONS = 1_000_000  # with Python's 700, a fifth of the imports' time goes to finding no garbage


def main() -> None:
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    from spikeloom.cli.app import app

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a terminal may lack µ, or a letter of a class name
    try:
        app(prog_name="spikeloom")
    finally:
        gc.freeze()  # or Python would look through every object once more as it ends
