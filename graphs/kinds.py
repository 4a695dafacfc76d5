"""The two kinds of node in a bipartite graph. Such a node's id is its kind, a colon and the user's id: `item:7`."""

from collections.abc import Sequence

Kinds = tuple[str, str]

UNNAMED_KINDS: Kinds = ("source", "target")


def kind_prefix(kind: str) -> str:
    return f"{kind}:"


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
