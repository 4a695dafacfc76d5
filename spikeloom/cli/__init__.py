"""The command line: a thin shell on the Python API."""

import io
import sys

from spikeloom.cli.commands import app


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a terminal may lack µ, or a letter of a class name
    app(prog_name="spikeloom")
