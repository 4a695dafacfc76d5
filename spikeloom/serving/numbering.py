"""Maps a stream's node ids to numbers."""

from collections.abc import Iterable, Sequence
from itertools import compress, count, filterfalse, repeat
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
        self._cached: tuple[dict[Any, int], dict[Any, int]] = {}, {}  # by id as given, before it is normalised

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
        cached = self._cached[end]
        try:
            try:
                return np.fromiter(map(cached.__getitem__, given), np.int32, len(given))
            except KeyError:
                missed = list(dict.fromkeys(filterfalse(cached.__contains__, given)))
        except TypeError as error:
            raise InputError(f"a node's id is a text or a number: {error}") from None
        texts = [self._prefixes[end] + _checked_text(name) for name in missed]  # before any is added
        if self._prefixes[end]:
            texts = [with_one_kind(text, self._numbers) for text in texts]
        new = [text for text in dict.fromkeys(texts) if text not in self._numbers]
        if new and not self._has_warned:
            self._warn_of_look_alikes(new)
        self.warn_of_lacking_attributes(new)
        if new and not adds:
            table = self._histories.table
            new = list(compress(new, table.has(node_keys(new)))) if table.codes else []
        if new:
            self._histories.add_nodes(node_keys(new))
            self._numbers.update(zip(new, count(len(self.ids)), strict=False))
            self.ids += new
        cached.update(
            (name, self._numbers[text]) for name, text in zip(missed, texts, strict=True) if text in self._numbers
        )
        return np.fromiter(map(cached.get, given, repeat(UNKNOWN_NODE)), np.int32, len(given))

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
    if type(name) is int:
        return str(name)
    text = as_text(name) if isinstance(name, str) or (pd.api.types.is_scalar(name) and not pd.isna(name)) else ""
    if not text:
        raise InputError(f"{name!r} is no node's id")
    return text
