"""Things that are chosen by name, to which other packages can add."""

import importlib.metadata
import re
from collections.abc import Iterable, Iterator
from typing import Generic, Protocol, TypeVar

from spikeloom.base.errors import InputError


class Named(Protocol):
    name: str


_Item = TypeVar("_Item", bound=Named)


class Registry(Generic[_Item]):
    """Holds the `built_in` items, those that were added, and those that packages list under the entry point `group`."""

    def __init__(self, noun: str, group: str, built_in: Iterable[_Item]) -> None:
        self._noun = noun
        self._group = group
        self._items = {item.name: item for item in built_in}
        self._has_searched = False

    def add(self, item: _Item) -> None:
        """Register an item. Its name becomes part of file names. One that a different class has taken is refused."""
        if not re.fullmatch(r"[a-z0-9][a-z0-9_-]*", item.name):
            raise InputError(f"{item.name!r} cannot name a {self._noun}; use small letters, digits, - and _")
        earlier = self._items.get(item.name, item)
        if repr(type(earlier)) != repr(type(item)):  # a notebook may define one class twice
            raise InputError(f"there is already a {self._noun} named '{item.name}'")
        self._items[item.name] = item

    def __getitem__(self, name: str) -> _Item:
        if name not in self._items:
            names = [item.name for item in self]
            if name not in names:
                raise InputError(f"unknown {self._noun} '{name}'; choose {', '.join(names)}")
        return self._items[name]

    def __iter__(self) -> Iterator[_Item]:
        if not self._has_searched:
            self._has_searched = True
            for entry in importlib.metadata.entry_points(group=self._group):
                self.add(entry.load()())
        return iter(list(self._items.values()))
