"""The `spikeloom` program: its commands, in the order of its help."""

from typing import Annotated

import typer

import spikeloom
from spikeloom.cli import chip, commands, nir, streams

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

for command in (
    commands.demo,
    commands.run,
    commands.inspect,
    commands.train,
    commands.compare,
    commands.search,
    nir.import_nir,
    nir.convert,
    commands.simulate,
    commands.verify,
    chip.deploy,
    commands.report,
    commands.predict,
    commands.update,
    streams.stream,
    commands.export_graph,
    chip.doctor,
):
    app.command()(command)


def _print_version(is_asked: bool) -> None:
    if is_asked:
        print(spikeloom.__version__)
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Train spiking graph networks, and run them spike for spike on Lava and Loihi 2."""
