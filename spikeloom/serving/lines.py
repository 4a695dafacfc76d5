"""Reads lines of text from a file or a pipe as soon as they arrive."""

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

from spikeloom.base.errors import InputError
from spikeloom.graphs.readers.unpacking import unreadable

MAX_LINE_CHARACTERS = 100_000
_BYTES_AT_ONCE = 65_536


@contextmanager
def opened(path: Path) -> Iterator[Any]:
    """Open a file for reading bytes, decompressing it as its suffix says."""
    if path.suffix.lower() == ".zst":
        raise InputError(f"{path}: a stream does not read Zstandard; pipe it in, as in zstdcat FILE | spikeloom stream")
    with _reading(path):
        handles = get_handle(path.absolute(), "rb", compression="infer", is_text=False)
    with handles:
        yield handles.handle


class LineReader:
    """Reads lines in batches, and never waits for more once one is complete. Long lines are cut just past the limit.

    Args:
        may_grow: The file will be read again, so a last line with no line end is held back.

    Attributes:
        batches: The lines that each read completes.
        unfinished: Once `batches` has ended, the text that was held back.
        is_cut_short: The compressed data of a file that may grow has no end yet.
    """

    def __init__(self, file: Any, encoding: str | None, origin: str, may_grow: bool = False) -> None:
        self._file = file
        self.may_grow = may_grow
        self.unfinished = ""
        self.is_cut_short = False
        self.batches = self._batches(encoding or "utf-8", origin)

    def _batches(self, encoding: str, origin: str) -> Iterator[list[str]]:
        decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(encoding)("replace"), True)
        has_ended = False
        while not has_ended:
            with _reading(origin):
                data = self._read()
                has_ended = not data
                *lines, rest = (self.unfinished + decoder.decode(data, has_ended)).split("\n")
            if has_ended and rest and not self.may_grow:
                lines, rest = [*lines, rest], ""
            self.unfinished = rest[: MAX_LINE_CHARACTERS + 1]
            if lines:
                yield [line[: MAX_LINE_CHARACTERS + 1] for line in lines]

    def _read(self) -> bytes:
        try:
            data: bytes = self._file.read1(_BYTES_AT_ONCE)
        except EOFError:
            if not self.may_grow:
                raise
            self.is_cut_short = True
            return b""
        return data


def fold_lines(digest: int, lines: list[str]) -> int:
    """Extend the checksum of all lines so far. It does not depend on how they were batched."""
    return zlib.crc32("\n".join([*lines, ""]).encode(errors="replace"), digest)


@contextmanager
def _reading(origin: Path | str) -> Iterator[None]:
    try:
        yield
    except (OSError, EOFError, ValueError, RuntimeError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as error:
        raise unreadable(origin, error) from None
