"""Reads graphs with numbered nodes: SciPy and Matrix Market matrices, and archives."""

import io
import re
import zipfile
import zlib
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import scipy  # which loads a subpackage only when it is used
from scipy import sparse

from spikeloom.base.errors import InputError
from spikeloom.base.text import listed
from spikeloom.graphs.ids import numbered_ids
from spikeloom.graphs.kinds import UNNAMED_KINDS
from spikeloom.graphs.readers.bipartite import refuse_kinds, with_kinds
from spikeloom.graphs.readers.contents import Contents
from spikeloom.graphs.readers.given_split import array_split
from spikeloom.graphs.readers.reading import Reading
from spikeloom.graphs.readers.times import untimed
from spikeloom.graphs.readers.unpacking import Unpacked, check_expanded, require_room, unreadable

_BANNER = re.compile(rb"(?i)(?:\xef\xbb\xbf)?\s*%+ *MatrixMarket\s+matrix\s+(\w+)\s+(\w+)[ \t]*([\w-]*)")
_SIZE_LINE = re.compile(rb"(?:[ \t]*(?:%.*)?\r?\n)*[ \t]*(\d{1,18})[ \t]+(\d{1,18})[ \t]+(\d{1,18})[ \t]*\r?\n")
BYTES_PER_ID = 10
_MARKET_CAUSES = {  # by the words of SciPy's error
    "Truncated": "it has fewer entries than its size line counts, so it may be cut short",
    "Too many": "it has more entries than its size line counts; correct that line's third number",
    "out of bounds|exceeds|negative": "an entry lies outside the size line's rows and columns, which count from 1",
    "header element": "its first line must be like %%MatrixMarket matrix coordinate real general",
    "": "it needs a line of rows, columns and entries, then each entry's row, column and value (none if a pattern)",
}
_STORED_PARTS = ("data", "indices", "indptr", "shape")


def read_matrix(
    matrix: Any, origin: str, reading: Reading, first_id: int = 0, declared_bipartite: bool = False
) -> Contents:
    """Read an adjacency matrix, as one untimed event for each entry that is not zero."""
    may_be_bipartite = declared_bipartite or reading.settings.bipartite or (reading.earlier and reading.earlier.kinds)
    if matrix.ndim != 2 or (matrix.shape[0] != matrix.shape[1] and not may_be_bipartite):
        cause = f"an adjacency matrix must be square, not of shape {list(matrix.shape)}, unless it is --bipartite"
        raise InputError(f"{origin}: {cause}")
    require_room(origin, BYTES_PER_ID * max(matrix.shape))
    ids = numbered_ids(max(matrix.shape), first_id)
    entries = matrix.tocoo()
    is_edge = entries.data != 0
    weights = None
    if (entries.data[is_edge] != 1).any():
        if reading.settings.reads_weights and entries.data.dtype.kind in "iuf":
            weights = np.where(np.isfinite(entries.data), entries.data, np.nan)[is_edge]
            reading.note(origin, "the entries' values are the edges' weights")
        else:
            reading.note_unused(origin, ["the entries' values"])
    source = entries.row[is_edge]
    contents = Contents(origin, ids, source, entries.col[is_edge], untimed(len(source)), row_ids=ids, weights=weights)
    return with_kinds(contents, UNNAMED_KINDS, reading, declared=declared_bipartite)


def is_matrix_market(file: Unpacked, reading: Reading) -> bool:
    """Detect a Matrix Market file: by its banner, or else by a size line that counts the rows below it."""
    if not reading.rules.detects_dialects:
        return file.data.startswith(b"%%MatrixMarket")
    if _BANNER.match(file.data):
        return True
    size = _SIZE_LINE.match(file.data[:100_000])
    if not size or not (file.suffix == ".mtx" or int(size[1]) == int(size[2]) > 2):
        return False
    rows = file.data[size.end() :].strip()
    has_two_values = len(rows[:100].partition(b"\n")[0].split()) == 2
    return int(size[3]) == rows.count(b"\n") + 1 or (file.suffix == ".mtx" and (has_two_values or size[1] == size[2]))


def read_matrix_market(file: Unpacked, reading: Reading) -> Contents:
    """Read a Matrix Market file. Nodes keep the file's own numbers, from 1."""
    data = file.utf8(reading.settings.encoding).lstrip()
    banner = _BANNER.match(data)
    layout, field, symmetry = (word.lower() for word in banner.groups()) if banner else (b"coordinate", b"pattern", b"")
    if not symmetry or (layout == b"coordinate" and not reading.settings.directed):
        symmetry = b"general"  # otherwise SciPy gives each edge twice
    body = data.partition(b"\n")[2] if banner else data
    data = b" ".join([b"%%MatrixMarket matrix", layout, field, symmetry]) + b"\n" + body.rstrip() + b"\n"
    try:
        entries = scipy.io.mminfo(io.BytesIO(data))[2]
        if entries > len(data):
            raise ValueError("Truncated")
        matrix = sparse.coo_matrix(scipy.io.mmread(io.BytesIO(data)))
    except (ValueError, OverflowError, IndexError, RuntimeError) as error:
        line = re.match(r"Line (\d+)", str(error))
        place = f"{file.origin}, line {int(line[1]) - (not banner)}" if line else file.origin
        cause = next(cause for words, cause in _MARKET_CAUSES.items() if re.search(words, str(error)))
        raise InputError(f"{place}: not a whole Matrix Market file: {cause}") from None
    return read_matrix(matrix, file.origin, reading, first_id=1, declared_bipartite=matrix.shape[0] != matrix.shape[1])


def read_archive(path: Path, reading: Reading) -> Contents:
    """Read a .npz file with the gnn-benchmark keys."""
    origin = str(path)
    refuse_kinds(origin, reading)
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            check_expanded(origin, sum(member.file_size for member in zipfile.ZipFile(file).infolist()))
            contents = read_matrix(_stored_matrix(archive, "adj", origin), origin, reading)
            features = _stored_matrix(archive, "attr", origin) if "attr_data" in archive else archive.get("attr_matrix")
            labels = archive.get("labels")
            split, used = array_split(archive.get, "idx", contents.ids, origin, reading)
            used += ["labels", "attr_matrix", *(f"{name}_{part}" for name in ("adj", "attr") for part in _STORED_PARTS)]
            reading.note_unused(origin, [name for name in archive.files if name not in used])
    except (OSError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
        if isinstance(error, OSError) and error.filename:  # otherwise it comes from a wrong offset in the file
            raise unreadable(path, error) from None
        raise InputError(f"{path}: is cut short or damaged, or was not written by numpy.savez") from None
    except InputError:
        raise
    except ValueError:
        raise InputError(f"{path}: an array is damaged or holds Python objects; save it as numbers or text") from None
    return replace(contents, labels=labels, features=features, split=split)


def _stored_matrix(archive: Any, name: str, origin: str) -> Any:
    keys = [f"{name}_{part}" for part in _STORED_PARTS]
    if missing := [key for key in keys if key not in archive.files]:
        cause = f"it lacks {listed(missing)}, and has {listed(archive.files) or 'nothing'}"
        advice = "; in Python, pass scipy.sparse.load_npz(path)" if "format" in archive.files else ""
        raise InputError(f"{origin}: not a gnn-benchmark archive: {cause}{advice}")
    *parts, shape = (archive[key] for key in keys)
    try:
        matrix = sparse.csr_matrix(tuple(parts), shape=tuple(shape))
        matrix.check_format(full_check=True)
    except (ValueError, TypeError):
        raise InputError(f"{origin}: {listed(keys)} do not fit together as one CSR matrix") from None
    return matrix
