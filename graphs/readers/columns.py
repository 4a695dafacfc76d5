"""Which column plays which role: by the user's word, by a usual name, or by position."""

import re
from collections.abc import Sequence

from spikeloom.base.errors import InputError
from spikeloom.graphs.readers.table import Table

# Each role has tiers of names, compared by `name_key`. An earlier tier wins; a tie is ambiguous.
Role = tuple[frozenset[str], ...]


def _role(*tiers: str, endings: Sequence[str] = ("",)) -> Role:
    return tuple(frozenset(name + end for name in tier.split() for end in endings) for tier in tiers)


_ID_ENDINGS = ("", "id", "node", "nodeid", "name")
SOURCE = _role("source src from", "sender origin citing head node1 nodea id1 user1 u user", endings=_ID_ENDINGS)
TARGET = _role(
    "target tgt trg dst dest destination to",
    "receiver recipient cited tail node2 nodeb id2 user2 v i item",
    endings=_ID_ENDINGS,
)
TIME = _role(
    "time timestamp datetime date ts t unixtime eventtime eventdate edgetime",
    "createdat created when epoch snapshot step timestep period",
    "year month week day",
)
NODE = _role("node nodeid vertex vertexid", "id", "nodename name user userid")
LABEL = _role("label labels nodelabel", "class classname y", "category group community type target")
WEIGHT = _role("weight weights w value count rating amount score")


def name_key(name: str) -> str:
    """A column name without letter case, punctuation or a unit in brackets."""
    return re.sub(r"\(.*\)|\[.*\]|[\W_]", "", name.casefold()) or name.strip()


def matches(names: Sequence[str], role: Role) -> list[int]:
    """The columns that carry the role's best name."""
    keys = [name_key(name) for name in names]
    for tier in role:
        if found := [column for column, key in enumerate(keys) if key in tier]:
            return found
    return []


def find_column(table: Table, role: Role, meaning: str, advice: str) -> int | None:
    found = matches(table.names, role)
    if len(found) > 1:
        rivals = " and ".join(map(table.title, found))
        raise InputError(f"{table.origin}: {rivals} could each be the {meaning}; {advice}")
    return found[0] if found else None


def chosen_columns(table: Table, chosen: Sequence[str], option: str) -> list[int]:
    """The columns that the user named, or counted from 1."""
    columns = []
    for name in chosen:
        found = [column for column, own in enumerate(table.names) if own == name] or [
            column for column, own in enumerate(table.names) if name_key(own) == name_key(name)
        ]
        if not found and name.isdecimal() and 1 <= int(name) <= len(table.columns):
            found = [int(name) - 1]
        if len(found) != 1:
            cause = "several columns" if found else "no column"
            raise InputError(f"{table.origin}: {option} {name!r} matches {cause}; {list_columns(table)}")
        columns += found
    if len(set(columns)) < len(columns):
        raise InputError(f"{table.origin}: {option} names one column twice")
    return columns


def other_columns(table: Table, *taken: int | None) -> list[int]:
    """Columns still free, less the nameless row numbers that pandas and R write first."""
    numbered = len(table.columns) > 2 and table.names[:1] in (("",), ("#",), ("Unnamed: 0",))
    return [column for column in range(numbered, len(table.columns)) if column not in taken]


def list_columns(table: Table) -> str:
    if table.names:
        return "its columns are " + ", ".join(map(repr, table.names[:20]))
    return f"it has {len(table.columns)} columns and no header"


def header_roles(chosen: Sequence[str] | None, *usual: Role) -> list[Role]:
    """The names by which to know a header: the usual ones, and any that the user gave."""
    named = [name_key(name) for name in chosen or () if not name.isdecimal()]
    return [*usual, *((frozenset([key]),) for key in named if not any(matches([key], role) for role in usual))]
