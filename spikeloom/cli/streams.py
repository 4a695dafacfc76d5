"""The command that answers live events."""

import sys
from collections.abc import Iterator, Mapping
from typing import Annotated, Any

import typer

import spikeloom
from spikeloom.cli.flags import Columns, DateOrder, Encoding, Json, Run, text_option
from spikeloom.cli.lines import line
from spikeloom.cli.outcome import conclude


def stream(
    run: Run,
    data: Annotated[
        str | None, typer.Argument(metavar="[DATA]", help="Delimited text or JSON lines. Default: standard input.")
    ] = None,
    out: Annotated[
        str | None, text_option("The CSV file that the answers are added to. Default: standard output.", "FILE")
    ] = None,
    state: Annotated[str | None, text_option("Keep the histories in this file, and go on from it.", "FILE")] = None,
    top: Annotated[int | None, text_option("Also give each source's K likeliest targets.", "K")] = None,
    history: Annotated[
        str, text_option("The run's events that a new stream has seen: all, before-test or none.")
    ] = "all",
    late: Annotated[
        str, text_option("For an event that comes too late to be put in order: skip it, or take it as of now.", "RULE")
    ] = "skip",
    strict: Annotated[bool, typer.Option("--strict", help="End at the first malformed or late line.")] = False,
    columns: Columns = None,
    date_order: DateOrder = None,
    encoding: Encoding = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Start --out afresh, whatever it holds.")] = False,
    json: Json = False,
) -> None:
    """Score live events, each as soon as it arrives."""
    options: dict[str, Any] = {"state": state, "top": top, "history": history.lower(), "late": late.lower()}
    options |= {"strict": strict, "columns": columns, "date_order": date_order, "encoding": encoding}
    answers = sys.stdout if out in (None, "-") else out
    again = "Without --overwrite, the" if overwrite else "The"
    conclude(
        json,
        lambda: spikeloom.stream(run, data, answers, overwrite=overwrite, **options),
        stream_lines,
        if_stopped=f"{again} same command goes on from the state." if state else "Without --state, no history is kept.",
        keeps_stdout_free=answers is sys.stdout,
    )


def stream_lines(summary: Mapping[str, Any]) -> Iterator[str]:
    counts = summary["stream"]
    text = "{answered:,} events: {repeated:,} repeated, {late:,} late, {out_of_order:,} out of order; "
    yield line("Answered", (text + "{malformed:,} malformed lines").format(**counts))
    if counts["waiting"]:
        yield line("Waiting", "1 unfinished line, which the next call answers once it has its line end")
    yield line("Range", "{range_violations:,} currents out of range".format(**counts))
    yield line("State", "{nodes:,} nodes after {events:,} events".format(**counts) + f", up to {counts['time']}")
