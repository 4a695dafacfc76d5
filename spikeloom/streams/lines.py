"""Lines of text from a file or a pipe, as soon as they are there."""

import codecs
import io
import lzma
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pandas.io.common import get_handle

from spikeloom.graphs.readers.unpacking import unreadable

MOST_LINE_CHARACTERS = 100_000
_BYTES_AT_ONCE = 65_536


@contextmanager
def opened(path: Path) -> Iterator[Any]:
    """Its bytes, out of the compression that its name ends with."""
    with _reading(path):
        handles = get_handle(path.absolute(), "rb", compression="infer", is_text=False)
    with handles:
        yield handles.handle


def line_batches(file: Any, encoding: str | None, origin: str) -> Iterator[list[str]]:
    """It never waits for more once a line is whole. A line that is too long is cut, but still too long."""
    decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(encoding or "utf-8")("replace"), True)
    unfinished = ""
    has_ended = False
    while not has_ended:
        with _reading(origin):
            data = file.read1(_BYTES_AT_ONCE)
            has_ended = not data
            *lines, unfinished = (unfinished + decoder.decode(data, has_ended)).split("\n")
        unfinished = unfinished[: MOST_LINE_CHARACTERS + 1]
        if has_ended and unfinished:
            lines.append(unfinished)
        if lines:
            yield [line[: MOST_LINE_CHARACTERS + 1] for line in lines]


def fold_lines(digest: int, lines: list[str]) -> int:
    """The checksum of all lines so far, however they came in batches."""
    return zlib.crc32("\n".join([*lines, ""]).encode(errors="replace"), digest)


@contextmanager
def _reading(origin: Path | str) -> Iterator[None]:
    try:
        yield
    except (OSError, EOFError, ValueError, RuntimeError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as error:
        raise unreadable(origin, error) from None
