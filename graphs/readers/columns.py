"""Finds columns by the user's choice, by a usual name, or by position."""

import itertools
import re
import shlex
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
    "createdat created when epoch snapshot step timestep period tick",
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
_ID_SPACE = re.compile(r":(?:START|END)_ID\((.+)\)", re.IGNORECASE)  # Neo4j's and LDBC's

# The words inside longer names.
_SOURCE_WORDS, _TARGET_WORDS, _ID_WORDS, _PROPERTY_WORDS, _NOT_EVENT_TIMES = name_tiers(
    "source src from sender origin orig originator start payer caller calling citing follower",
    "target tgt trg dst dest destination to receiver recipient resp beneficiary end payee callee called cited followee",
    "id ids idx key node vertex name address addr ip ipv4 h host account acct wallet email number",
    "port p time date timestamp label class type group category role status amount value balance bytes pkts packets "
    "count lat latitude lon lng longitude currency bank age gender mac",
    "birth dob duration elapsed zone spent since until expiry expiration",
)
_END_WORDS = _SOURCE_WORDS | _TARGET_WORDS
_JOINED_WORDS = re.compile(rf"^({'|'.join(sorted(_END_WORDS))})(ip|id|addr|address|account|host|user|node|port)$")
_TIME_WORD = re.compile(r"ts|date|(start|end|unix|date|event|[sl])?time|.*timestamp")
_CLOCK_WORDS = {"time", "clock", "hour", "timeofday"}
_MAX_NAMES = 500
PROPERTY = 3


def name_key(name: str) -> str:
    """Normalise a column name by dropping letter case, punctuation and any unit in brackets."""
    return re.sub(r"\(.*\)|\[.*\]|[\W_]", "", name.casefold()) or name.strip()


def name_words(name: str) -> list[str]:
    """Split a column name into lower-case words, at punctuation and at capitals, without anything in brackets."""
    spaced = re.sub(r"\(.*\)|\[.*\]|(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})", " ", name)
    return re.findall(r"[^\W_]+", spaced.casefold())


def kind_name(name: str) -> str:
    """Return the kind of node that a column is named for: `user` for `User_ID`, `from_user` or `:START_ID(User)`."""
    if space := _ID_SPACE.search(name):
        return name_key(space[1])
    words = name_words(name)
    has_kind = not (_PEOPLE | _THINGS).isdisjoint(words)
    key = "".join(word for word in words if word not in _END_WORDS) if has_kind else name_key(name)
    return re.sub(r"(?<=..)(ids?|idx|name|address|key)$", "", key).replace(":", "")


def two_kinds(names: Sequence[str]) -> list[int]:
    """Find the two columns that are named for different kinds of node, if there are exactly two."""
    kinds = [kind_name(name) for name in names]
    spaces = [column for column, name in enumerate(names) if _ID_SPACE.search(name)]
    found = spaces or [column for column, kind in enumerate(kinds) if kind in _PEOPLE or kind in _THINGS]
    distinct = {kinds[column] for column in found}
    return found if len(found) == len(distinct) == 2 and (spaces or distinct & _THINGS) else []


def worded_ends(names: Sequence[str]) -> list[tuple[int, int, int]]:
    """Pair the columns whose words name a source and a target, such as `Source IP` and `Destination IP`.

    Returns:
        A rank, the source and the target, the likeliest first. Ids come before names, and a `PROPERTY` last.
    """
    words = [set(name_words(_JOINED_WORDS.sub(r"\1_\2", name))) for name in names[:_MAX_NAMES]]
    sources = [n for n, own in enumerate(words) if own & _SOURCE_WORDS and not own & _TARGET_WORDS]
    targets = [n for n, own in enumerate(words) if own & _TARGET_WORDS and not own & _SOURCE_WORDS]
    pairs = []
    for source, target in itertools.product(sources, targets):
        rests = words[source] - _END_WORDS, words[target] - _END_WORDS
        are_ids = all(rest & _ID_WORDS or rest <= _PEOPLE | _THINGS for rest in rests)
        could_be_times = "start" in words[source] and not (are_ids and all(rests))
        is_property = could_be_times or any(rest & _PROPERTY_WORDS for rest in rests)
        is_matched = rests[0] == rests[1] or (are_ids and len(sources) == len(targets) == 1)
        if is_matched or two_kinds([names[source], names[target]]):
            pairs.append((PROPERTY if is_property else ("name" in rests[0]) if are_ids else 2, source, target))
    return sorted(pairs)


def numbered_ends(names: Sequence[str]) -> list[tuple[int, int]]:
    """Pair the columns that are named for a first and a second node, such as `Person1Id` and `Person2Id`."""
    keys = [name_key(name) for name in names[:_MAX_NAMES]]
    firsts = [n for n, key in enumerate(keys) if key.count("1") == 1 and is_id_name(names[n].replace("1", ""))]
    return [(n, keys.index(second)) for n in firsts if (second := keys[n].replace("1", "2")) in keys]


def is_id_name(name: str) -> bool:
    return name_key(name) in _PEOPLE | _THINGS or name_words(name)[-1:] in (["id"], ["code"])


def is_person(name: str) -> bool:
    return kind_name(name) in _PEOPLE


def names_time_of_day(name: str, date: str) -> bool:
    """Tell whether a name is that of a date's time of day, as `order_time` is for `order_date`. `talk_time` is not."""
    words = set(name_words(name))
    return bool(words & _CLOCK_WORDS) and words <= {*_CLOCK_WORDS, *name_words(date), "of", "day", "utc", "local"}


def worded_times(names: Sequence[str]) -> list[int]:
    """Find the columns whose words name a moment, such as `block_timestamp` or `sentAt`."""
    found = []
    for column, words in enumerate(map(name_words, names)):
        is_moment = any(map(_TIME_WORD.fullmatch, words)) or (len(words) > 1 and words[-1] == "at")
        if is_moment and _NOT_EVENT_TIMES.isdisjoint(words):
            found.append(column)
    return found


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


def spelling(table: Table, chosen: Sequence[int]) -> str:
    """Write columns as an option takes them in a shell: by name if that is plain and distinct, or else by position."""
    names = [table.names[column] if table.names else "" for column in chosen]
    is_plain = all(re.fullmatch(r"[A-Za-z][\w .]*", name) and table.names.count(name) == 1 for name in names)
    return shlex.quote(",".join(names if is_plain else [str(column + 1) for column in chosen]))


def list_columns(table: Table) -> str:
    if table.names:
        return "its columns are " + ", ".join(map(repr, table.names[:20]))
    return f"it has {len(table.columns)} columns and no header"


def header_roles(chosen: Sequence[str] | None, *usual: Role) -> list[Role]:
    """Return the names by which a header is recognised: the usual ones, and any that the user gave."""
    named = dict.fromkeys(name_key(name) for name in chosen or () if not name.isdecimal())
    return [*usual, *((frozenset([key]),) for key in named if not any(matches([key], role) for role in usual))]
