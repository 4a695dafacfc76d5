"""Maps a stream's node ids to numbers."""

from collections.abc import Iterable, Sequence
from itertools import compress, count
from typing import Any

import numpy as np
import pandas as pd

from spikeloom.base.arrays import Array
from spikeloom.base.errors import InputError
from spikeloom.base.progress import log
from spikeloom.graphs.events.histories import Histories
from spikeloom.graphs.events.log import UNKNOWN_NODE, Events
from spikeloom.graphs.inspection import LookAlikes
from spikeloom.graphs.kinds import Kinds, kind_prefix, with_one_kind
from spikeloom.graphs.randomness import node_keys
from spikeloom.graphs.readers.table import as_text
from spikeloom.serving.parsing import NamedEvents

SOURCE, TARGET = 0, 1


class _Lookup(dict[Any, int]):
    """The numbers of one end's ids, by the id as it was given. `unknown` collects the ids that have none."""

    def __init__(self, prefix: str, numbers: dict[str, int]) -> None:
        self._prefix, self._numbers = prefix, numbers
        self.unknown: dict[str, None] = {}

    def __missing__(self, name: Any) -> int:
        text = self._prefix + (str(name) if type(name) is int else _checked_text(name))
        if self._prefix and text not in self._numbers:
            text = with_one_kind(text, self._numbers)
        if (number := self._numbers.get(text)) is None:
            self.unknown[text] = None
            return UNKNOWN_NODE
        self[name] = number
        return number


class Numbering:
    """Numbers node ids in the order in which they first appear.

    Args:
        ids: The ids so far, as in `Dataset.ids`: in a bipartite graph, each starts with its kind.
        histories: Gets the hashes of new ids.
        expects_attributes: Warn of the first new node that has none.
    """

    def __init__(self, ids: Iterable[str], kinds: Kinds | None, histories: Histories, expects_attributes: bool) -> None:
        self._histories = histories
        self._expects_attributes = expects_attributes
        self.ids = list(ids)
        self._look_alikes: LookAlikes | None = None  # built at the first new id
        self._has_warned = False
        self._prefixes = tuple(map(kind_prefix, kinds)) if kinds else ("", "")
        self._numbers = {name: number for number, name in enumerate(self.ids)}
        self._lookups = [_Lookup(prefix, self._numbers) for prefix in self._prefixes]

    def own_id(self, number: int, end: int) -> str:
        """Return a node's id as the user writes it."""
        return self.ids[number].removeprefix(self._prefixes[end])

    def events(self, named: NamedEvents, adds: bool) -> Events:
        """Return the events with numbers for their ends."""
        sources, targets, times, values, known, _ = named
        return Events(self.numbers(sources, SOURCE, adds), self.numbers(targets, TARGET, adds), times, values, known)

    def numbers(self, given: Sequence[Any], end: int, adds: bool) -> Array:
        """Return the numbers of sources or of targets. A new id is `UNKNOWN_NODE`, unless it `adds` them.

        One that has attributes is always added, as they count in its first query too.
        """
        lookup = self._lookups[end]
        lookup.unknown.clear()
        try:
            numbers = np.fromiter(map(lookup.__getitem__, given), np.int32, len(given))
        except TypeError as error:
            raise InputError(f"a node's id is a text or a number: {error}") from None
        if not lookup.unknown:
            return numbers
        new = list(lookup.unknown)
        if not self._has_warned:
            self._warn_of_look_alikes(new)
        self.warn_of_lacking_attributes(new)
        if not adds:
            table = self._histories.table
            new = list(compress(new, table.has(node_keys(new)))) if table.codes else []
        if not new:
            return numbers
        self._histories.add_nodes(node_keys(new))
        self._numbers.update(zip(new, count(len(self.ids)), strict=False))
        self.ids += new
        return np.fromiter(map(lookup.__getitem__, given), np.int32, len(given))

    def warn_of_lacking_attributes(self, ids: Sequence[str]) -> None:
        for warning in self._histories.table.lacking_warnings(ids) if ids and self._expects_attributes else ():
            self._expects_attributes = False
            log.warning("Warning: %s. Later ones are not named", warning)

    def _warn_of_look_alikes(self, new: list[str]) -> None:
        self._look_alikes = self._look_alikes or LookAlikes(self.ids)
        if alike := self._look_alikes.among(new):
            self._has_warned = True
            log.warning("Warning: %s", LookAlikes.cause(alike))


def _checked_text(name: Any) -> str:
    text = as_text(name) if isinstance(name, str) or (pd.api.types.is_scalar(name) and not pd.isna(name)) else ""
    if not text:
        raise InputError(f"{name!r} is no node's id")
    return text
