"""What was read, and what about it will hurt training."""

import re
from collections.abc import Iterator, Sequence
from decimal import Decimal
from typing import Any

import numpy as np

from spikeloom.base.arrays import Array
from spikeloom.base.errors import InputError
from spikeloom.base.text import counted, examples, loose_spelling
from spikeloom.graphs.dataset import SMALLEST_CLASS, UNLABELLED, Dataset
from spikeloom.graphs.snapshots import Timeline

_NEARLY_ALL = 0.9
_NUMBER = re.compile(r"(?<![^:])\+?(\d{1,40}(?:[.,]\d{1,40})?e\+?\d\d?|\d{1,40}(?:[.,]0+)?)$")  # after any kind


def describe(dataset: Dataset, timeline: Timeline, needs_labels: bool = True) -> dict[str, Any]:
    """Describe a dataset in JSON's types: its sizes, classes, snapshots, notes and warnings."""
    sizes = np.bincount(dataset.labels[dataset.labels != UNLABELLED], minlength=len(dataset.classes))
    events = np.bincount(timeline.assign(dataset.time), minlength=len(timeline))
    return {
        "kind": "snapshots",
        "example": "node",
        "nodes": len(dataset.ids),
        "events": len(dataset.source),
        "snapshots": len(timeline),
        "classes": len(dataset.classes),
        "labelled": int(sizes.sum()),
        "class_sizes": dict(zip(dataset.classes, sizes.tolist(), strict=True)),
        "events_by_snapshot": events.tolist(),
        "snapshot_names": timeline.names(),
        "snapshot_rule": timeline.description,
        "features": _describe_features(dataset),
        "notes": list(dataset.notes),
        "warnings": [
            *dataset.warnings,
            *(_class_warnings(dataset, sizes) if needs_labels else ()),
            *node_warnings(dataset),
            *_snapshot_warnings(timeline, events),
        ],
    }


def _describe_features(dataset: Dataset) -> str | None:
    if dataset.features is None:
        return None
    steps, _, dimensions = dataset.features.shape
    change = "fixed" if steps == 1 else f"for each of {steps} steps"
    return f"{counted(dimensions, 'dimension')}, {change}, from {dataset.features.origin}"


def _class_warnings(dataset: Dataset, sizes: Array) -> Iterator[str]:
    if not dataset.classes:
        yield "no node has a label; training needs --labels FILE"
        return
    if len(dataset.classes) == 1:
        yield f"every label is {dataset.classes[0]!r}; training needs at least two classes"
    elif sizes.max() >= _NEARLY_ALL * sizes.sum():
        name, share = dataset.classes[sizes.argmax()], sizes.max() / sizes.sum()
        yield f"class {name!r} has {share:.0%} of the labels, so judge by macro-F1 and not by accuracy"
    if small := [name for name, size in zip(dataset.classes, sizes, strict=True) if size < SMALLEST_CLASS]:
        yield (
            f"too small to split into training, validation and test, with under {SMALLEST_CLASS} nodes: "
            f"{len(small):,} of {len(sizes):,} classes ({examples(small)})"
        )
    codes = [name for name in dataset.classes if re.fullmatch(r"-\d+|99+|255|65535", name)]
    if "0" in dataset.classes and ("-1" in codes or (len(codes) == 1 and len(sizes) < 99)):
        yield f"{examples(codes)} is read as a class; leave the label empty if it means unlabelled"


def untrained_class_warnings(labels: Array, classes: Sequence[str], train: Array) -> list[str]:
    """Name the classes that have labelled nodes, but none among those that train."""
    names = [classes[label] for label in np.setdiff1d(labels[labels != UNLABELLED], labels[train])]
    if not names:
        return []
    return [f"no training node has the class {examples(names)}, so the network cannot learn it; choose another split"]


def node_warnings(dataset: Dataset) -> Iterator[str]:
    def some(chosen: Array) -> str:
        return examples([dataset.ids[node] for node in np.flatnonzero(chosen)[:4]])

    linked = np.zeros(len(dataset.ids), dtype=bool)
    linked[dataset.source] = linked[dataset.target] = True
    labelled = dataset.labels != UNLABELLED
    if (apart := labelled & ~linked).any():
        warning = f"{apart.sum():,} of {labelled.sum():,} labels match no node with an edge ({some(apart)})"
        if (bare := linked & ~labelled).any():
            warning += f"; check their spelling against the unlabelled nodes ({some(bare)})"
        yield warning
    if dataset.features and (unknown := ~dataset.features.known).any():
        share = f"{unknown.sum():,} of {len(unknown):,} nodes"
        yield f"{share} have no row in {dataset.features.origin} ({some(unknown)})"
    if (loops := np.mean(dataset.source == dataset.target)) > 0.5:
        yield f"{loops:.0%} of the events join a node to itself; check --columns"
    yield from _spelling_warnings(dataset.ids)
    if rounded := _rounded_id(dataset):
        yield f"ids such as {rounded!r} look rounded by a spreadsheet or a column of floats, which merges nodes"


def _spelling_warnings(ids: tuple[str, ...]) -> Iterator[str]:
    """Ids that are kept apart as text, though they may have been meant as one or as none."""
    respelled = [(name, key) for name in ids if (key := _plainest(name)) != name]
    spelled = dict(zip(ids, ids, strict=True)) if respelled else {}
    for name, key in respelled:
        if (other := spelled.setdefault(key, name)) != name:
            yield f"ids are text, so {other!r} and {name!r} are different nodes"
            break
    listing = "\n" + "\n".join(ids) + "\n"
    if blank := re.findall(r"(?i)\n(?:[a-z]+:)?(nan|null|n/?a|none|\\N|-)(?=\n)", listing):
        yield f"{examples(blank)} is read as a node; remove those rows if it means a missing value"
    if 0 < len(marked := re.findall(r"\n([#%].*)", listing)) < max(len(ids) / 10, 2):
        yield f"{examples(marked)} is read as a node; delete its rows if they are comments"


class LookAlikes:
    """Finds the new ids that are a run's own in another spelling, as `16` is `016` after pandas has read it."""

    def __init__(self, known: Sequence[str]) -> None:
        self._known = {_plainest(name): name for name in known}
        self._has_pairs = len(self._known) < len(known)

    def among(self, new: Sequence[str]) -> dict[str, str]:
        return {name: other for name in new if (other := self._known.get(_plainest(name)))}

    @staticmethod
    def cause(alike: dict[str, str]) -> str:
        name, other = next(iter(alike.items()))
        advice = "spell ids as the run does (in pandas, read them with dtype=str), or rename a node that is new"
        return f"ids are text, so {name!r} is a new node, and not the run's {other!r}; {advice}"

    @classmethod
    def check(cls, known: Sequence[str], new: Sequence[str], origin: str) -> list[str]:
        """Warn of a table's look-alikes. Refuse it if most new ids are such, unless the run has such pairs too."""
        finder = cls(known if len(new) else ())
        if not (alike := finder.among(new)):
            return []
        finding = f"{origin}: {len(alike):,} of {counted(len(new), 'new id')} look like the run's: {cls.cause(alike)}"
        if len(alike) > max(len(new) / 2, 1) and not finder._has_pairs:
            raise InputError(finding)
        return [finding]


def _rounded_id(dataset: Dataset) -> str | None:
    """Find an id that has lost digits: it is written as 1.2E+17, or all long ids at one end of the edges are floats."""
    listing = "\n".join(dataset.ids)
    if written := re.search(r"(?m)(?:^|:)(\d[.,]\d+[eE]\+\d+)$", listing):
        return written[1]
    for end in (dataset.source, dataset.target) if re.search(r"\d{16}", listing) else ():
        names = (dataset.ids[node].rpartition(":")[2] for node in np.flatnonzero(np.bincount(end)))
        large = [int(name) for name in names if name.isdecimal() and len(name) < 40 and int(name) > 2**53]
        zero_bits = sum(number.bit_length() - 53 for number in large)
        if zero_bits >= 12 and all(float(number) == number for number in large):  # too many to be chance
            return str(large[0])
    return None


def _plainest(name: str) -> str:
    if name.isdigit():
        return name.lstrip("0") or "0"
    plain = _NUMBER.sub(lambda number: f"{Decimal(number[1].replace(',', '.')):f}", loose_spelling(name))
    return re.sub(r"\.0+$", "", plain)


def _snapshot_warnings(timeline: Timeline, events: Array) -> Iterator[str]:
    if timeline.kind == "none":
        return
    if timeline.joined:  # the first was meant to be large
        return
    if len(timeline) == 1:
        yield "all events are in one snapshot, so the graph is treated as static"
    elif events.max() >= _NEARLY_ALL * events.sum():
        name, share = timeline.names()[events.argmax()], events.max() / events.sum()
        yield f"{share:.0%} of the events are in one snapshot ({name}); check the times and --snapshots"
    if (empty := int((events == 0).sum())) > len(events) / 4:
        yield f"{empty} of {len(events)} snapshots have no events; try a count of equal events"
