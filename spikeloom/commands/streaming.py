"""The public functions for live streams: `open_stream`, `stream` and `forget`."""

import os
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any, TextIO, get_args

from spikeloom.base.errors import InputError
from spikeloom.commands.converting import open_converted
from spikeloom.graphs.settings import DataSettings, inherited_options, table_options
from spikeloom.runs.folder import PathLike, Run, as_path
from spikeloom.serving.answering import Answerer
from spikeloom.serving.header import ColumnFinder
from spikeloom.serving.journal import StreamProgress, journal_path
from spikeloom.serving.order import LateRule
from spikeloom.serving.output import open_output
from spikeloom.serving.service import Service
from spikeloom.serving.splitting import LineSplitter
from spikeloom.serving.state import has_state, locked_journal
from spikeloom.serving.stream import Start, Stream, stream_of

MAX_TOP_TARGETS = 100


def open_stream(
    run: PathLike,
    *,
    state: PathLike | None = None,
    features: Any = None,
    history: Start = "all",
    late: LateRule = "skip",
) -> Stream:
    """Open a stream that has seen the run's events, to `score`, `observe`, `process`, `resolve` and rank with `top`.

    Args:
        state: Go on from this file, which `save` or `spikeloom stream --state` wrote.
        features: New or changed attributes of nodes, if the run was trained with some. A state does not keep them.
        history: Which of the run's events a new stream has seen: `all`, those `before-test`, or `none`.
        late: What happens to an event that comes too late to be put in order: `skip` it, or take it as happening `now`.
    """
    return Stream(_stream_run(run, history, late), None if state is None else as_path(state), history, late, features)


def stream(
    run: PathLike,
    data: PathLike | None = None,
    out: PathLike | TextIO | None = None,
    *,
    state: PathLike | None = None,
    features: Any = None,
    top: int | None = None,
    exclude_seen: bool = False,
    history: Start = "all",
    late: LateRule = "skip",
    strict: bool = False,
    columns: Sequence[str | int] | str | None = None,
    separator: str | None = None,
    header: bool | None = None,
    decimal: str | None = None,
    skip_incomplete: bool = False,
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
        exclude_seen: Leave out of those the ones that the source has sent an event.
        history: As for `open_stream`; so are `late` and `features`.
        strict: End with an error at the first malformed or late line.
        columns: As for `train`, like the options up to `encoding`. Each overrules the run's schema.
        overwrite: Start `out` afresh, whatever it holds.

    Returns:
        Under the key `stream`, how many events were answered, late, ahead, out of order and repeated,
        and how many lines were outcomes, were malformed or incomplete, or are waiting for their line end.
    """
    opened = _stream_run(run, history, late)
    reading = DataSettings.parse(inherited_options(table_options(locals()), opened.data.settings))
    path = None if data is None or data == "-" else as_path(data)
    origin = str(path or "standard input")
    state_path = None if state is None else as_path(state)
    with ExitStack() as stack:
        journal = stack.enter_context(locked_journal(state_path)) if state_path else None
        live = Stream(opened, state_path if state_path and has_state(state_path) else None, history, late, features)
        if exclude_seen and top is None:
            raise InputError("exclude_seen is about the likeliest targets; ask for them with top")
        if top is not None:
            live.require_ranking(top)
            if top > MAX_TOP_TARGETS:
                raise InputError(f"top = {top:,} is above the limit of {MAX_TOP_TARGETS}")
        if path and (not path.exists() or path.is_dir()):
            raise InputError(f"{path}: no such file")
        splitter = LineSplitter(live.parser, ColumnFinder(live.parser, reading, origin, live.graph.log.ids))
        answerer = Answerer(live, top or 0, exclude_seen)
        inputs = [
            path,
            as_path(features) if isinstance(features, str | os.PathLike) else None,
            *([state_path, journal_path(state_path)] if state_path else []),
        ]
        output = stack.enter_context(open_output(opened, out, answerer.header(), overwrite, inputs))
        progress = live.origin.progress if live.origin else StreamProgress()
        service = Service(live, splitter, answerer, output, journal, progress, origin, strict)
        service.begin()
        if path:
            service.follow_file(path, reading.encoding)
        else:
            service.follow(sys.stdin.buffer, reading.encoding)
        service.end()
    return {"run": str(opened.path), "stream": service.summarise()}


def forget(run: PathLike, *, state: PathLike, nodes: Any) -> dict[str, Any]:
    """Erase nodes from a stream's state, as `Stream.forget` does. `update` erases them from a run.

    Args:
        nodes: Their ids. In a bipartite stream, one that both kinds have is written with its kind, as in `user:7`.
    """
    live = open_stream(run, state=state)
    known = sum(map(bool, live.numbering.ids))
    live.forget(nodes)
    live.save(state)
    return {"run": str(live.run.path), "forget": {"nodes": known - sum(map(bool, live.numbering.ids))}}


def _stream_run(run: PathLike, history: str, late: str) -> Run:
    for name, value, choices in ("history", history, Start), ("late", late, LateRule):
        if value not in get_args(choices):
            raise InputError(f"{name} = {value!r}: choose {', '.join(get_args(choices))}")
    opened = open_converted(run)
    stream_of(opened)
    return opened
