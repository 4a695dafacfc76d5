"""The schemas and reading rules of runs that were stored with only a part of them."""

import re
from collections.abc import Mapping
from typing import Any

from spikeloom.graphs.reading_rules import ReadingRules

_FORMAT_1 = ReadingRules(
    infers_schema=False,
    columns_by_position=True,
    detects_dialects=False,
    reads_weights=False,
    reads_partial_splits=False,
    float32_features=True,
    reads_missing_codes=False,
    no_label_words=("", "na", "n/a", "#n/a", "<na>", "nan", "null", "\\n", "?", "-"),
)


def reading_rules(version: int) -> ReadingRules:
    """Return the rules by which a run of this format version read its files."""
    return _FORMAT_1 if version == 1 else ReadingRules(reads_missing_codes=False)


def upgrade_schema(stored: Mapping[str, Any], rules: int) -> dict[str, Any]:
    """Return the schema of a manifest or of an unfinished training. Its separator and decimal mark were not kept."""
    schema = {name: value for name, value in (stored.get("conventions") or {}).items() if name != "version"}
    figures = stored.get("data", {})
    header = [_name(title) for title in schema.get("header", ())]
    roles = list(schema.get("columns", ()))
    attributes = (stored["settings"].get("attributes") or ()) if header else ()
    values = figures.get("column_positions") or {name: _position(header, name) for name in attributes}
    weights = _weight_columns(header, stored["settings"], [*roles, *values.values()])
    time_kind = _time_kind(stored)
    clock = roles[2] + 1 if len(roles) == 3 and time_kind == "date" else len(header)
    is_free = clock < len(header) and clock not in (*roles, *values.values(), *weights)
    if is_free and (not header[clock] or re.search("(?i)time|clock|hour", header[clock])):
        roles.append(clock)  # it was joined to the date wherever it held a time of day
    warnings = "\n".join(figures.get("warnings", ()))
    return schema | {
        "header": header,
        "columns": roles,
        "value_columns": values,
        "mixed_columns": [name for name in values if f"{name} holds numbers" in warnings],
        "weight_columns": weights,
        "time_kind": time_kind,
        "date_order": stored.get("date_order"),
        "reading": reading_rules(rules).to_json(),
    }


def with_stored_columns(settings: dict[str, Any], schema: Mapping[str, Any]) -> dict[str, Any]:
    """Name the columns that were found by their values, so that a training that goes on reads the same table."""
    names = [schema["header"][column] for column in schema["columns"][:3]]
    if settings.get("columns") or not names or schema["weight_columns"] or names[:2] == ["source", "target"]:
        return settings
    is_named = all(names) and len(set(schema["header"])) == len(schema["header"])
    return settings | {"columns": names if is_named else [str(column + 1) for column in schema["columns"][:3]]}


def _name(title: str) -> str:
    """Undo `repr`. A column with no name had the title `column 3`."""
    return title[1:-1].encode("latin-1", "backslashreplace").decode("unicode_escape") if title[0] in "'\"" else ""


def _position(header: list[str], name: str) -> int:
    """Find the column that an option named, or counted from 1."""
    from spikeloom.graphs.readers.columns import name_key  # the readers import pandas

    keys = list(map(name_key, header))
    return (
        header.index(name)
        if name in header
        else keys.index(name_key(name))
        if name_key(name) in keys
        else int(name) - 1
    )


def _weight_columns(header: list[str], settings: Mapping[str, Any], taken: list[int]) -> list[int]:
    from spikeloom.graphs.readers.weights import named_weights

    chosen = [_position(header, settings["weight_column"])] if header and settings.get("weight_column") else []
    return chosen if settings.get("columns") else named_weights(header, taken, chosen)


def _time_kind(stored: Mapping[str, Any]) -> str:
    if periods := stored.get("data", {}).get("periods"):
        return "date" if re.match(r"\d{4}-\d\d", str(periods["train"]["first"])) else "number"
    return str((stored.get("timeline") or {}).get("kind", "none"))
