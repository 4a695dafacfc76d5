"""The command line: a thin shell on the Python API."""

import gc
import io
import sys

from spikeloom.cli.app import app

_OBJECTS_BETWEEN_COLLECTIONS = 100_000  # with Python's 700, a fifth of the time for imports goes to finding no garbage


def main() -> None:
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a terminal may lack µ, or a letter of a class name
    try:
        app(prog_name="spikeloom")
    finally:
        gc.freeze()  # or Python would look through every object once more as it ends
