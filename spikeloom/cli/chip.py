"""The commands that reach a Loihi 2."""

from typing import Annotated, Any

import typer

import spikeloom
from spikeloom.cli.chip_text import doctor_lines
from spikeloom.cli.flags import Json, LavaPython, Nodes, Run
from spikeloom.cli.outcome import conclude

Partition = Annotated[str | None, typer.Option(help="A SLURM partition.", metavar="NAME")]
BoardName = Annotated[str | None, typer.Option(help="A SLURM board.", metavar="NAME")]
Host = Annotated[str | None, typer.Option(help="An Ethernet host.", metavar="ADDRESS")]
HostBinary = Annotated[str | None, typer.Option(help="The driver on the Ethernet host.", metavar="PATH")]
Generation = Annotated[
    str | None,
    typer.Option(help="The chip's stepping: N3B2, N3B3, N3C1 or N3D1. Default: $LOIHI_GEN, or N3B3.", metavar="NAME"),
]
TimeLimit = Annotated[
    float | None, typer.Option(metavar="SECONDS", help="End a job that has had the board this long. Default: 120.")
]
WaitLimit = Annotated[
    float | None,
    typer.Option(metavar="SECONDS", help="End a job that has compiled and queued this long. Default: 10 time limits."),
]


def deploy(
    run: Run,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Check the fit and run the chip's graph on the CPU.")
    ] = False,
    nodes: Nodes = None,
    fallback: Annotated[
        bool, typer.Option("--fallback", help="In the simulator's arithmetic, use no GradedReluVec. Not exact.")
    ] = False,
    limit: Annotated[
        list[str] | None,
        typer.Option(
            "--limit", "--limits", metavar="NAME=N", help="Try another chip limit, as in cores=60. May be repeated."
        ),
    ] = None,
    trees: Annotated[
        int | None, typer.Option(help="Most trees on the chip at once. Default: half of those that fit.")
    ] = None,
    partition: Partition = None,
    board: BoardName = None,
    host: Host = None,
    host_binary: HostBinary = None,
    generation: Generation = None,
    time_limit: TimeLimit = None,
    wait_limit: WaitLimit = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace the run's measurement on a chip. Otherwise both are kept.")
    ] = False,
    io_delay: Annotated[int, typer.Option(hidden=True)] = 0,
    lava_python: LavaPython = None,
    json: Json = False,
) -> None:
    """Run on Loihi 2, and measure time and energy."""
    options: dict[str, Any] = {"dry_run": dry_run, "nodes": nodes, "fallback": fallback, "limit": limit, "trees": trees}
    options |= {"partition": partition, "board": board, "host": host, "host_binary": host_binary}
    options |= {"generation": generation and generation.upper(), "lava_python": lava_python, "overwrite": overwrite}
    options |= {"time_limit": time_limit, "wait_limit": wait_limit, "io_delay": io_delay}
    conclude(json, lambda: spikeloom.deploy(run, **options), if_stopped="The same command goes on after the last job.")


def doctor(
    lava_python: LavaPython = None,
    chip: Annotated[bool, typer.Option("--chip", help="Also try each of our assumptions on a Loihi 2.")] = False,
    partition: Partition = None,
    board: BoardName = None,
    host: Host = None,
    host_binary: HostBinary = None,
    generation: Generation = None,
    time_limit: TimeLimit = None,
    wait_limit: WaitLimit = None,
    json: Json = False,
) -> None:
    """Show which back ends work here, and how to add the others."""
    options: dict[str, Any] = {"partition": partition, "board": board, "host": host, "host_binary": host_binary}
    options |= {"generation": generation and generation.upper(), "lava_python": lava_python, "chip": chip}
    options |= {"time_limit": time_limit, "wait_limit": wait_limit}
    conclude(json, lambda: spikeloom.doctor(**options), doctor_lines, lines_on_failure=True)
