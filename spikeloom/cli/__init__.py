"""The command line: a thin shell on the Python API."""

from spikeloom.cli.commands import app


def main() -> None:
    app(prog_name="spikeloom")
