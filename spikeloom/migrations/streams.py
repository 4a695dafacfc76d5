"""Upgrades a stream's snapshot and journal from format 5 and earlier.

Those journals had no checksums, line numbers or rule for late events. An event that was far ahead of the others was
`held` in the progress record until the next one came; it becomes an ordinary last record.
"""

import json
import zlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

_Record = dict[str, Any]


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
    return {"provisional": [], **content, "progress": progress}, held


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
