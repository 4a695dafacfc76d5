"""`open_stream` and `stream`."""

import sys
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, TextIO, get_args

from spikeloom.base.errors import InputError
from spikeloom.base.progress import log
from spikeloom.graphs.readers.table import counted
from spikeloom.graphs.settings import DataSettings
from spikeloom.runs.folder import PathLike, Run, as_path
from spikeloom.steps.converting import open_converted
from spikeloom.streams.answering import Answerer
from spikeloom.streams.cells import CellReader
from spikeloom.streams.header import ColumnFinder
from spikeloom.streams.journal import StreamProgress, journal_path
from spikeloom.streams.live import LiveNetwork, Start, stream_of
from spikeloom.streams.output import open_output
from spikeloom.streams.parsing import LineParser
from spikeloom.streams.service import Service
from spikeloom.streams.state import StateOrigin, has_state, keeping, load_state
from spikeloom.streams.stream import Stream
from spikeloom.streams.timeline import LateRule

MOST_TOP_TARGETS = 100


def open_stream(
    run: PathLike, *, state: PathLike | None = None, history: Start = "all", late: LateRule = "skip"
) -> Stream:
    """A stream that has seen the run's events, to `score`, `observe`, `process` and rank with `top`.

    Args:
        state: Go on from this file, which `save` or `spikeloom stream --state` wrote.
        history: Which of the run's events a new stream has seen: `all`, those `before-test`, or `none`.
        late: What happens to an event that comes too late to be put in order: `skip` it, or take it as happening `now`.
    """
    opened = _stream_run(run, history, late)
    if state is None:
        return Stream(LiveNetwork.starting(opened, history, late))
    return Stream(*_resumed(as_path(state), opened, history, late))


def stream(
    run: PathLike,
    data: PathLike | None = None,
    out: PathLike | TextIO | None = None,
    *,
    state: PathLike | None = None,
    top: int | None = None,
    history: Start = "all",
    late: LateRule = "skip",
    strict: bool = False,
    columns: Sequence[str | int] | str | None = None,
    date_order: str | None = None,
    encoding: str | None = None,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Answer each line of `data` with a CSV row as soon as it is there, and then add its event to the histories.

    Args:
        data: A file or named pipe of delimited text or JSON lines. Default, or `-`: standard input.
        out: A file, which is added to; or a text stream. Default: standard output.
        state: A file that is kept up to date, and from which the next call goes on, even after a kill.
        top: Also give each source's likeliest targets, so many.
        history: As for `open_stream`; so is `late`.
        strict: End with an error at the first malformed or late line.
        columns: As for `train`. Default: the run's; so are those of `date_order` and `encoding`.
        overwrite: Start `out` afresh, whatever it holds.

    Returns:
        Under the key `stream`, how many events were answered, late, ahead, out of order and repeated,
        and how many lines were malformed or are waiting for their line end.
    """
    opened = _stream_run(run, history, late)
    reading: Any = DataSettings.parse({"columns": columns, "date_order": date_order, "encoding": encoding})
    path = None if data is None or data == "-" else as_path(data)
    origin = str(path or "standard input")
    state_path = None if state is None else as_path(state)
    with ExitStack() as stack:
        journal = stack.enter_context(keeping(state_path)) if state_path else None
        if state_path and has_state(state_path):
            live, stored = _resumed(state_path, opened, history, late)
            progress = stored.progress
        else:
            live, progress = LiveNetwork.starting(opened, history, late), StreamProgress()
        if top is not None:
            live.require_ranking(top)
            if top > MOST_TOP_TARGETS:
                raise InputError(f"top = {top:,} is above the limit of {MOST_TOP_TARGETS}")
        if path and (not path.exists() or path.is_dir()):
            raise InputError(f"{path}: no such file")
        cells = CellReader(live.graph.log.time_kind, reading.date_order or opened.manifest["date_order"])
        parser = LineParser(live, cells, ColumnFinder(live.graph, reading.columns, origin))
        answerer = Answerer(live, top or 0)
        inputs = [path, *([state_path, journal_path(state_path)] if state_path else [])]
        output = stack.enter_context(open_output(opened, out, answerer.header(), overwrite, inputs))
        service = Service(live, parser, answerer, output, journal, progress, origin, strict)
        repeats = live.timeline.repeats
        service.begin()
        chosen_encoding = reading.encoding or opened.manifest["settings"]["encoding"]
        if path:
            service.follow_file(path, chosen_encoding)
        else:
            service.follow(sys.stdin.buffer, chosen_encoding)
        service.end()
    return {"run": str(opened.path), "stream": _counts(service, max(live.timeline.repeats - repeats, 0))}


def _stream_run(run: PathLike, history: str, late: str) -> Run:
    for name, value, choices in ("history", history, Start), ("late", late, LateRule):
        if value not in get_args(choices):
            raise InputError(f"{name} = {value!r}: choose {', '.join(get_args(choices))}")
    opened = open_converted(run)
    stream_of(opened)
    return opened


def _resumed(state: Path, run: Run, history: Start, late: LateRule) -> tuple[LiveNetwork, StateOrigin]:
    loaded = load_state(state, run, late)
    if history != "all":
        log.info("Note: unused: history, as %s has its own", state)
    return loaded


def _counts(service: Service, repeated: int) -> dict[str, Any]:
    live = service.live
    counts = service.answerer.counts
    if counts["late"] and live.timeline.late == "skip":
        log.warning(
            "Warning: %s got no score, as the stream had seen later ones. `spikeloom predict` scores events in any "
            "order, --late now takes them as they come, and --history none starts without the run's events",
            counted(counts["late"], "late event"),
        )
    if service.is_waiting:
        log.warning("Warning: the last line of %s is unfinished, so it waits for its line end", service.origin)
    histories = live.timeline.histories()
    events = histories.count("events")
    return {
        **counts,
        "out_of_order": live.out_of_order,
        "repeated": repeated,
        "malformed": service.malformed,
        "waiting": int(service.is_waiting),
        "range_violations": live.engine.violations,
        "events": events,
        "nodes": len(live.numbering.ids),
        "time": live.graph.log.time_text(histories.time) if events else None,
    }
