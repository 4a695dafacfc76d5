"""Reads a split that comes with the data: in a column, in masks, or as lists of nodes."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from spikeloom.base.arrays import Array
from spikeloom.base.errors import InputError
from spikeloom.base.text import counted
from spikeloom.graphs.dataset import UNLABELLED
from spikeloom.graphs.ids import positions
from spikeloom.graphs.readers import columns
from spikeloom.graphs.readers.reading import Reading
from spikeloom.graphs.readers.table import Table, distinct_text
from spikeloom.graphs.splits import held_out

PART_WORDS = {
    "train": ("train", "training"),
    "validation": ("val", "valid", "validation", "validate", "dev"),
    "test": ("test", "testing"),
}

_PARTS = {word: part for part, words in PART_WORDS.items() for word in words}
_MASKS = {name: part for word, part in _PARTS.items() for name in (word + "mask", "is" + word, word)}
_NO_PART = {"", "none", "na", "n/a", "nan", "-", "unlabeled", "unlabelled", "unused"}
_YES = {"1", "1.0", "true", "yes"}
_NO = {"", "0", "0.0", "false", "no"}
_VALIDATION_SHARE = 0.2


def split_columns(table: Table, among: Sequence[int]) -> list[int]:
    """Find the columns that hold a split, by their names or their words."""
    keys = {column: columns.name_key(table.names[column]) if table.names else "" for column in among}
    masks = [column for column in among if keys[column] in _MASKS]
    if len(masks) == 1 and keys[masks[0]] in _PARTS:  # a lone `train` or `valid` may mean anything
        masks = []
    for column in among:
        if keys[column] == "split":
            return [column]
        if table.cell(0, column).lower() in {*_PARTS, *_NO_PART}:
            words = {word.lower() for word in distinct_text(table.columns[column])[1]} - _NO_PART
            if len(words) > 1 and words <= set(_PARTS):
                return [column]
    return masks


def table_split(table: Table, found: Sequence[int], row_ids: Array) -> dict[str, Array]:
    """Return the ids in each part of the split, from the columns that `split_columns` found."""
    split = {}
    for column in found:
        codes, spellings = distinct_text(table.columns[column])
        words = np.array([word.lower() for word in spellings], dtype=object)
        mask = _MASKS.get(columns.name_key(table.names[column])) if table.names else None
        is_known = np.isin(words, list(_YES | _NO if mask else {*_PARTS, *_NO_PART}))[codes]
        if not is_known.all():
            row = int(is_known.argmin())
            expected = "1 or 0" if mask else "train, validation or test"
            cause = f"the split in {table.title(column)} is {table.cell(row, column)!r}"
            raise table.error(row, f"{cause}; write {expected}, or rename the column if it is no split")
        for part, part_words in ({mask: tuple(_YES)} if mask else PART_WORDS).items():
            split[part] = row_ids[np.isin(words, part_words)[codes]]
    return split


def array_split(
    get: Callable[[str], Array | None], usual_form: str, ids: Array, origin: str, reading: Reading
) -> tuple[dict[str, Array], list[str]]:
    """Return the ids in each part, from arrays such as `train_mask` or `val_idx`, and those arrays' names."""
    if not reading.rules.reads_partial_splits:
        parts = [get(f"{word}_{usual_form}") for word in ("train", "val", "test")]
        if any(part is None or (usual_form == "mask" and part.ndim != 1) for part in parts):
            return {}, []
    split = {}
    used = []
    for name in (f"{word}_{form}" for word in _PARTS for form in ("mask", "idx", "index")):
        values = get(name)
        if values is None:
            continue
        is_mask = values.dtype == bool or (name.endswith("mask") and np.isin(values, (0, 1)).all())
        if is_mask and (values.ndim not in (1, 2) or len(values) != len(ids) or not values.size):
            raise InputError(f"{origin}: {name} has the shape {list(values.shape)}, for {len(ids):,} nodes")
        if is_mask and values.size > len(ids):
            reading.warn(origin, f"the masks hold {values.shape[1]} splits, and the first is used")
        nodes = np.flatnonzero(values.reshape(len(ids), -1)[:, 0]) if is_mask else values.ravel()
        if nodes.size and (nodes.dtype.kind not in "iu" or nodes.min() < 0 or nodes.max() >= len(ids)):
            raise InputError(f"{origin}: its split names a node outside 0 to {len(ids) - 1}")
        split[_PARTS[name.partition("_")[0]]] = ids[nodes.astype(np.int64)]
        used.append(name)
    return split, used


def whole_split(given: dict[str, Array], ids: Array, labels: Array, origin: str, reading: Reading) -> Any:
    """Return the training, validation and test nodes as positions in `ids`, or None. Missing parts are filled in."""
    parts = {}
    for part in PART_WORDS:
        nodes = positions(ids, list(dict.fromkeys(given.get(part, ())))).astype(np.int32)
        parts[part] = nodes[nodes >= 0]
    assigned = np.concatenate(list(parts.values()))
    if not len(assigned):
        return None
    if len(np.unique(assigned)) < len(assigned):
        raise InputError(f"{origin}: its training, validation and test nodes overlap")
    spare = np.setdiff1d(np.flatnonzero(labels != UNLABELLED), assigned).astype(np.int32)
    for part in ("train", "test"):
        if not len(parts[part]) and len(spare):
            reading.warn(origin, f"its split has no {part} part, so the {len(spare):,} other labelled nodes are that")
            parts[part] = spare
            spare = spare[:0]
    if not len(parts["validation"]):
        parts["validation"] = held_out(parts["train"], labels, _VALIDATION_SHARE, seed=0)
        parts["train"] = np.setdiff1d(parts["train"], parts["validation"])
        held = counted(len(parts["validation"]), "training node")
        reading.warn(origin, f"its split has no validation part, so that is {held}")
    sizes = ", ".join(f"{len(nodes):,} {part}" for part, nodes in parts.items())
    reading.note(origin, f"has its own split: {sizes}")
    return tuple(parts.values())
