"""Finds columns by the user's choice, by a usual name, or by position."""

import re
from collections.abc import Collection, Sequence

from spikeloom.base.errors import InputError
from spikeloom.graphs.readers.table import Table

# Each role has tiers of names, compared by `name_key`. An earlier tier wins; a tie is ambiguous.
Role = tuple[frozenset[str], ...]


def name_tiers(*tiers: str, endings: Sequence[str] = ("",)) -> Role:
    """Build a role from tiers of space-separated names, each combined with every ending."""
    return tuple(frozenset(name + end for name in tier.split() for end in endings) for tier in tiers)


_ID_ENDINGS = ("", "id", "node", "nodeid", "name")
SOURCE = name_tiers("source src from", "sender origin citing head node1 nodea id1 user1 u user", endings=_ID_ENDINGS)
TARGET = name_tiers(
    "target tgt trg dst dest destination to",
    "receiver recipient cited tail node2 nodeb id2 user2 v i item",
    endings=_ID_ENDINGS,
)
TIME = name_tiers(
    "time timestamp datetime date ts t unixtime eventtime eventdate edgetime",
    "createdat created when epoch snapshot step timestep period",
    "year month week day",
)
NODE = name_tiers("node nodeid vertex vertexid", "id", "nodename name user userid")
LABEL = name_tiers(
    "label labels nodelabel", "class classname y", "category group community type target modularityclass"
)
KIND = name_tiers("kind nodekind")
WEIGHT = name_tiers("weight weights w value count rating amount score")

# Two words for people, such as buyer and seller, may well name the same nodes. Two words for things do not.
_PEOPLE, _THINGS = name_tiers(
    "user customer client buyer shopper member visitor viewer listener reader reviewer author editor actor student "
    "patient person player investor",
    "item product sku asin movie film book isbn song track artist album page article paper post video ad game app "
    "business shop store merchant restaurant venue location poi course genre tag subreddit token repo company "
    "drug disease gene protein document word",
)


def name_key(name: str) -> str:
    """Normalise a column name by dropping letter case, punctuation and any unit in brackets."""
    return re.sub(r"\(.*\)|\[.*\]|[\W_]", "", name.casefold()) or name.strip()


def kind_name(name: str) -> str:
    """Return the kind of node that a column is named for: `user` for `User_ID`."""
    return re.sub(r"(?<=..)(ids?|idx|name|address|key)$", "", name_key(name)).replace(":", "")


def two_kinds(names: Sequence[str]) -> list[int]:
    """Find the two columns that are named for different kinds of node, if there are exactly two."""
    kinds = [kind_name(name) for name in names]
    found = [column for column, kind in enumerate(kinds) if kind in _PEOPLE or kind in _THINGS]
    distinct = {kinds[column] for column in found}
    return found if len(found) == len(distinct) == 2 and distinct & _THINGS else []


def matches(names: Sequence[str], role: Role, without: Collection[int | None] = ()) -> list[int]:
    """Find the columns whose names are in the role's best matching tier."""
    keys = [name_key(name) for name in names]
    for tier in role:
        found = [column for column, key in enumerate(keys) if key in tier and column not in without]
        if found:
            return found
    return []


def find_column(
    table: Table, role: Role, meaning: str, advice: str, without: Collection[int | None] = ()
) -> int | None:
    """Find the one column that is named for a role, or None. Raises if there are several."""
    found = matches(table.names, role, without)
    if len(found) > 1:
        candidates = " and ".join(map(table.title, found))
        raise InputError(f"{table.origin}: {candidates} could each be the {meaning}; {advice}")
    return found[0] if found else None


def chosen_columns(table: Table, chosen: Sequence[str], option: str) -> list[int]:
    """Return the positions of the columns that the user named, or counted from 1."""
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
    """Return the columns that are not taken, except the nameless row numbers that pandas and R write first."""
    is_numbered = len(table.columns) > 2 and table.names[:1] in (("",), ("#",), ("Unnamed: 0",))
    first = 1 if is_numbered else 0
    return [column for column in range(first, len(table.columns)) if column not in taken]


def list_columns(table: Table) -> str:
    if table.names:
        return "its columns are " + ", ".join(map(repr, table.names[:20]))
    return f"it has {len(table.columns)} columns and no header"


def header_roles(chosen: Sequence[str] | None, *usual: Role) -> list[Role]:
    """Return the names by which a header is recognised: the usual ones, and any that the user gave."""
    named = dict.fromkeys(name_key(name) for name in chosen or () if not name.isdecimal())
    return [*usual, *((frozenset([key]),) for key in named if not any(matches([key], role) for role in usual))]
