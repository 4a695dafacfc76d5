"""Node ids as numbers, in the order in which a stream meets them."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from spikeloom.base.arrays import Array
from spikeloom.base.errors import InputError
from spikeloom.graphs.events.log import UNKNOWN_NODE
from spikeloom.graphs.kinds import Kinds, kind_prefix
from spikeloom.graphs.readers.table import as_text

SOURCE, TARGET = 0, 1


class Numbering:
    """Attributes:
    ids: As in `Dataset.ids`: in a bipartite graph, each starts with its kind.
    """

    def __init__(self, ids: Iterable[str], kinds: Kinds | None) -> None:
        self.ids = list(ids)
        self._prefixes = tuple(map(kind_prefix, kinds)) if kinds else ("", "")
        self._numbers = {name: number for number, name in enumerate(self.ids)}
        self._as_given: tuple[dict[Any, int], dict[Any, int]] = {}, {}  # spares each call the spelling rules

    def own_id(self, number: int, end: int) -> str:
        """As the user writes it."""
        return self.ids[number].removeprefix(self._prefixes[end])

    def numbers(self, given: Sequence[Any], end: int, adds: bool) -> Array:
        """Of sources or of targets. Unless it `adds` them, new ones are `UNKNOWN_NODE`."""
        known = self._as_given[end]
        try:
            numbers = list(map(known.get, given))
        except TypeError as error:
            raise InputError(f"a node's id is a text or a number: {error}") from None
        if None in numbers:
            missed = [place for place, number in enumerate(numbers) if number is None]
            texts = [self._prefixes[end] + _checked_text(given[place]) for place in missed]  # before any is added
            for place, text in zip(missed, texts, strict=True):
                if adds and text not in self._numbers:
                    self._numbers[text] = len(self.ids)
                    self.ids.append(text)
                numbers[place] = self._numbers.get(text, UNKNOWN_NODE)
                if text in self._numbers:
                    known[given[place]] = self._numbers[text]
        return np.array(numbers, np.int32)


def _checked_text(name: Any) -> str:
    is_plain = isinstance(name, str | int)
    text = as_text(name) if is_plain or (pd.api.types.is_scalar(name) and not pd.isna(name)) else ""
    if not text:
        raise InputError(f"{name!r} is no node's id")
    return text
