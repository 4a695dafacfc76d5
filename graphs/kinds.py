"""The two kinds of node in a bipartite graph. Such a node's id is its kind, a colon and the user's id: `item:7`."""

from collections.abc import Container, Sequence
from typing import Any

import numpy as np

from spikeloom.base.errors import InputError

Kinds = tuple[str, str]

UNNAMED_KINDS: Kinds = ("source", "target")


def kind_prefix(kind: str) -> str:
    return f"{kind}:"


def with_one_kind(name: str, known: Container[str]) -> str:
    """Read `item:item:7`, which is an id that was given with its kind, as the `known` node `item:7`."""
    kind, _, own = name.partition(":")
    return own if name not in known and own.startswith(kind_prefix(kind)) and own in known else name


def named_nodes(ids: Sequence[str], names: Sequence[str], kinds: Kinds | None, others: Container[str]) -> set[str]:
    """Return the ids that a user names. In a bipartite graph a name needs its kind only if both kinds have it.

    `others` are the nodes that have attributes, but perhaps no event.
    """
    known, nodes = set(ids) - {""}, set()
    for name in names:
        spellings = [name, *(kind_prefix(kind) + name for kind in kinds or ())]
        found = [spelling for spelling in spellings if spelling in known or spelling in others]
        if not found or (len(found) > 1 and found[0] != name):
            raise InputError(f"{name!r} may be {found[0]!r} or {found[1]!r}" if found else f"there is no node {name!r}")
        nodes.add(found[0])
    return nodes


def as_names(given: Any) -> list[str]:
    """Read one id, a sequence of ids, or text with commas between them."""
    names = given.split(",") if isinstance(given, str) else np.ravel(given).tolist()
    return [str(name).strip() for name in names]


def node_columns(ids: Sequence[str], kinds: Kinds | None) -> dict[str, list[str]]:
    """Return the columns that name nodes in an output table: `node`, and `kind` if the graph is bipartite.

    Args:
        ids: As in `Dataset.ids`.
        kinds: As in `Schema.kinds`.
    """
    if kinds is None:
        return {"node": list(ids)}
    parts = [name.partition(":") for name in ids]
    return {"node": [own for _, _, own in parts], "kind": [kind for kind, _, _ in parts]}
