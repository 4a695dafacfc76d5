"""Upgrades a stream's snapshot and journal from format 5 and earlier.

Those journals had no checksums, line numbers or rule for late events. An event that was far ahead of the others was
`held` in the progress record until the next one came; it becomes an ordinary last record.
"""

import json
import zlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from spikeloom.base.arrays import Array
from spikeloom.graphs.events.backlog import CLOCK, ENTRY, IMAGE
from spikeloom.graphs.events.memory import NODE_ROW

_Record = dict[str, Any]
_KEPT = "met events time partner was_new values means partners last_met pair_events pair_time pair_values".split()  # noqa: SIM905
_ROW = np.dtype([("moment", "<i8"), ("backup", "<i8"), *((name, NODE_ROW[name]) for name in _KEPT)])
_CLOCK = np.dtype([("time", "<f8"), ("moment", "<i8"), ("backups", "<i8"), ("events", "<i8"), ("repeats", "<i8")])


def upgrade_histories(arrays: Mapping[str, Array]) -> Mapping[str, Array]:
    """Return a snapshot's histories in the current format.

    Rows had already taken in the latest time's events, and `backups` had them as they were before it.
    """
    if "backups" not in arrays:
        return arrays
    (old_clock,), old_rows = arrays["clock"].view(_CLOCK), arrays["rows"].view(_ROW)
    changed = np.flatnonzero((old_rows["moment"] == old_clock["moment"]) & (old_clock["moment"] > 0))
    rows, images = np.zeros(len(old_rows), NODE_ROW), np.zeros(len(changed), NODE_ROW)
    for name in _KEPT:
        rows[name], images[name] = old_rows[name], old_rows[name][changed]
        rows[name][changed] = arrays["backups"].view(_ROW)[name][old_rows["backup"][changed]]
    entries, clock = np.zeros(len(changed), ENTRY), np.zeros(1, CLOCK)
    entries["kind"], entries["source"], entries["target"] = IMAGE, changed, np.arange(len(changed))
    entries["time"] = clock["time"] = clock["horizon"] = old_clock["time"]
    clock["events"], clock["repeats"], clock["entries"] = old_clock["events"], old_clock["repeats"], len(entries)
    parts = {"rows": rows, "clock": clock, "entries": entries, "waiting": entries[:0], "images": images}
    return {name: part.view(np.uint8) for name, part in parts.items()}


def upgrade_journal(lines: Sequence[bytes]) -> Iterator[bytes]:
    """Yield a journal's lines in the current format."""
    if not (lines and lines[0].endswith(b"}") and json.loads(lines[0])["version"] <= 5):
        yield from lines
        return
    checksum = 0
    for record in _upgraded_records(lines):
        text = json.dumps(record).encode()
        checksum = zlib.crc32(text, checksum)
        yield b"%s %08x" % (text, checksum)


def upgrade_snapshot(content: Mapping[str, Any]) -> tuple[_Record, list[_Record]]:
    """Return a snapshot's content in the current format, and the records that stand in for an empty journal."""
    progress, held = _split_held(content["progress"])
    return {"provisional": [], "expected": [], **content, "progress": progress}, held


def _upgraded_records(lines: Sequence[bytes]) -> Iterator[_Record]:
    yield json.loads(lines[0]) | {"late": "skip"}
    held: list[_Record] = []
    for record in map(json.loads, lines[1:]):
        progress, held = _split_held(record["progress"])
        yield _record(progress, record["events"]) if "events" in record else {"progress": progress}
    yield from held


def _split_held(stored: Mapping[str, Any]) -> tuple[_Record, list[_Record]]:
    """Return the progress without its held event, and a record for that event if there is one."""
    progress = dict(stored)
    held = progress.pop("held", None)
    return progress, [_record(progress, held)] if held else []


def _record(progress: _Record, events: list[Any]) -> _Record:
    return {"progress": progress, "events": events, "lines": [0] * len(events[0])}
