"""The arguments and flags that several commands share."""

from typing import Annotated, Any

import typer

Data = Annotated[
    str, typer.Argument(metavar="DATA", help="An edge table, a folder, a .npz file, or a benchmark's name.")
]
Run = Annotated[str, typer.Argument(metavar="RUN", help="The folder that --out named.")]
Out = Annotated[str, typer.Option("--out", metavar="RUN", help="The folder to write the run to.")]
Json = Annotated[bool, typer.Option("--json", help="Print the summary as one JSON object.")]
Config = Annotated[str | None, typer.Option(metavar="FILE", help="A TOML file of options; flags override it.")]
Resume = Annotated[bool, typer.Option("--resume", help="Go on after an interruption, or with more --epochs.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace what --out holds.")]
OverwriteFile = Annotated[
    bool, typer.Option("--overwrite", help="Replace what the output holds. An input is never replaced.")
]
Nodes = Annotated[
    int | None, typer.Option(help="How many test nodes. Default: all, or 256 on the chip's graph on the CPU.")
]
AggregateOnLava = Annotated[
    bool, typer.Option("--aggregate-on-lava", help="GSAT: aggregate in Lava too, through sparse synapses.")
]
Columns = Annotated[str | None, typer.Option(help="SOURCE,TARGET,TIME. Default: the run's.", metavar="NAMES")]
DateOrder = Annotated[str | None, typer.Option(help="dmy or mdy. Default: the run's.", metavar="ORDER")]
Encoding = Annotated[
    str | None, typer.Option(help="That of text files, such as cp1252. Default: the run's.", metavar="NAME")
]
LavaPython = Annotated[str | None, typer.Option(metavar="PATH", help="Run Lava in this interpreter.")]


def text_option(help_text: str, metavar: str = "NAME") -> Any:
    return typer.Option(help=help_text.replace("[", r"\["), metavar=metavar)
