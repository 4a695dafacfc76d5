"""Finds an edge table's source, target and time columns: by the user's choice, by name, or by their values."""

import math
from collections.abc import Sequence

import numpy as np

from spikeloom.base.errors import InputError
from spikeloom.graphs.readers import columns
from spikeloom.graphs.readers.evidence import FEW_ROWS, ColumnProfile, label_pairs, weigh_pairs
from spikeloom.graphs.readers.reading import Reading
from spikeloom.graphs.readers.table import Table, texts

_ADVICE = "pass --columns SOURCE,TARGET,TIME (names, or positions from 1)"
_MAX_WEIGHED = 12  # columns
# The margins in weight of evidence by which a pair of columns is taken for the ends.
_MARGIN_TO_WARN = 1
_MARGIN_TO_TRUST = 4
_MARGIN_TO_REORDER = 5
_MARGIN_TO_REORDER_WITH_LOOPS = 7  # items and small times can look just like such a graph
_NEVER_TIMES = columns.name_tiers("id idx index edgeid key label statelabel sign")
_GEPHI_TIME = columns.name_tiers("timeset")
_LABEL_WORDS = ("label", "class", "group", "category", "community", "role", "status")


def find_roles(table: Table, reserved: Sequence[int | None], reading: Reading) -> list[int]:
    """Find the columns of the source, the target and any time, passing over the `reserved` ones."""
    settings = reading.settings
    weights = []
    if settings.weight_column:
        weights = columns.chosen_columns(table, [settings.weight_column], "--weight-column")
    if settings.columns is not None:
        if len(settings.columns) not in (2, 3):
            raise InputError(f"{table.origin}: --columns takes SOURCE,TARGET or SOURCE,TARGET,TIME")
        chosen = columns.chosen_columns(table, settings.columns, "--columns")
        if set(weights) & set(chosen):
            raise InputError(f"{table.origin}: --columns and --weight-column both name {table.titles(weights)}")
        return chosen

    taken = [*reserved, *weights, *columns.matches(table.names, columns.WEIGHT)]
    times = columns.matches(table.names, columns.TIME, taken)
    if not times and reading.rules.detects_dialects:  # Gephi writes its column even for a static graph
        times = [n for n in columns.matches(table.names, _GEPHI_TIME, taken) if any(texts(table.columns[n]))]
    free = columns.other_columns(table, *times, *taken)
    source, target = _named_ends(table, free, reading)
    unnamed = [column for column in free if column not in (source, target)][:_MAX_WEIGHED]
    time = times[0] if times else None
    if source is None or target is None:
        source, target = _weighed_ends(table, source, target, unnamed, time, reading)
    stored = _stored_roles(table, reading)
    if stored[:2] == (source, target):
        return list(stored)
    if len(times) > 1:
        raise _ambiguous_times(table, (source, target), times)
    if time is None:
        rest = [ColumnProfile(n, table.columns[n]) for n in unnamed if n not in (source, target)]
        time = _weighed_time(table, (source, target), rest, reading)
    return [source, target] if time is None else [source, target, time]


def header_of(table: Table) -> tuple[str, ...]:
    return tuple(table.title(column) for column in range(len(table.columns)))


def find_end_labels(table: Table, used: Sequence[int]) -> tuple[int, ...]:
    """Find the columns of the source, its label, the target and its label; or none, unless exactly one pair fits."""
    source, target = used[:2]
    rest = columns.other_columns(table, *used)[:_MAX_WEIGHED]
    if table.names:
        firsts = _named_labels(table, source, columns.SOURCE, "i1a")
        seconds = _named_labels(table, target, columns.TARGET, "j2b")
        found = [(first, second) for first in firsts for second in seconds if first != second]
    elif len(rest) > 1:
        profiles = [ColumnProfile(n, table.columns[n]) for n in (source, target, *rest)]
        found = label_pairs(profiles[:2], profiles)
    else:
        found = []
    return (source, found[0][0], target, found[0][1]) if len(found) == 1 else ()


def _stored_roles(table: Table, reading: Reading) -> tuple[int, ...]:
    return reading.earlier.columns if reading.earlier and reading.earlier.header == header_of(table) else ()


def _named_labels(table: Table, end: int, role: columns.Role, letters: str) -> list[int]:
    """Find columns such as `source_label`, `class1` or SocioPatterns' `Ci`."""
    marks = {*role[0], *letters, columns.kind_name(table.names[end])}
    names = {name for mark in marks for word in _LABEL_WORDS for name in (mark + word, word + mark)}
    return columns.matches(table.names, (frozenset({*names, "c" + letters[0]}),))


def _named_ends(table: Table, free: list[int], reading: Reading) -> tuple[int | None, int | None]:
    source = columns.find_column(table, columns.SOURCE, "source", _ADVICE)
    target = columns.find_column(table, columns.TARGET, "target", _ADVICE)
    if reading.rules.columns_by_position:
        return source, target
    keys = [columns.name_key(name) for name in table.names]
    if source is None and "i" in keys and "j" in keys:  # beside u, i is the item
        return keys.index("i"), keys.index("j")
    kinds = [column for column in columns.two_kinds(table.names) if column in free]
    if len(kinds) == 2 and {source, target} <= {None, *kinds}:
        first, second = kinds
        return (second, first) if source == second or target == first else (first, second)
    return source, target


def _weighed_ends(
    table: Table, source: int | None, target: int | None, unnamed: list[int], time: int | None, reading: Reading
) -> tuple[int, int]:
    """Choose the source and target by their values. The run's pair, or else the first, needs less evidence."""
    known = [end for end in (source, target) if end is not None]
    profiles = [ColumnProfile(n, table.columns[n]) for n in sorted(known + unnamed)]
    weights = weigh_pairs(profiles, next(iter(known), None))
    refusal = f"{table.origin}: cannot tell the source and target; {columns.list_columns(table)}"
    if not weights:
        raise InputError(f"{refusal}; {_ADVICE}")
    stored = tuple(sorted(_stored_roles(table, reading)[:2]))
    usual = next((pair for pair in weights if pair == stored), next(iter(weights)))
    pairs = sorted(weights, key=weights.__getitem__, reverse=True)
    ends = pairs[0]
    if reading.rules.columns_by_position:
        undated = [profile.position for profile in profiles if profile.position in unnamed and not profile.holds_dates]
        first, second = sorted((known + undated)[:2])
        ends = usual = (first, second)
    margin = weights.get(ends, -math.inf) - max((weights[pair] for pair in pairs if pair != ends), default=-math.inf)
    has_loops = np.equal(*(profile.sample for profile in profiles if profile.position in ends)).any()
    to_reorder = _MARGIN_TO_REORDER_WITH_LOOPS if has_loops else _MARGIN_TO_REORDER
    if margin < (_MARGIN_TO_TRUST if ends == usual else to_reorder):
        advice = "pass " + " or ".join(_choice(table, pair, time, profiles) for pair in pairs[:4])
        is_scant = len(table) < FEW_ROWS or sum(len(profile.counts) > 2 for profile in profiles) < 2
        says_too_little = is_scant and (len(profiles) == 3 or not table.names)
        if not (says_too_little or reading.earlier or (ends == usual and margin >= _MARGIN_TO_WARN)):
            raise InputError(f"{refusal}; {advice}")
        ends = usual
        if ends != stored:
            reading.warn(table.origin, f"{table.titles(ends)} are the nodes mostly by position; to choose, {advice}")
    first, second = ends
    return (second, first) if source == second or target == first else (first, second)


def _choice(table: Table, ends: Sequence[int], time: int | None, profiles: Sequence[ColumnProfile] = ()) -> str:
    """Spell a `--columns` option. With no `time`, it takes the last other column that could be one."""
    times = [profile.position for profile in profiles if profile.holds_values and profile.position not in ends]
    chosen = [*ends, *times[-1:]] if time is None else [*ends, time]
    return "--columns " + ",".join(_spelling(table, column) for column in chosen)


def _spelling(table: Table, column: int) -> str:
    return table.names[column] if table.names and table.names[column].isidentifier() else str(column + 1)


def _weighed_time(table: Table, ends: tuple[int, int], rest: list[ColumnProfile], reading: Reading) -> int | None:
    """Choose the time column by its values, where no name identifies it."""
    excluded = columns.matches(table.names, _NEVER_TIMES) + list(find_end_labels(table, ends))
    possible = [profile for profile in rest if profile.holds_values and profile.position not in excluded]
    dated = [profile for profile in possible if profile.holds_dates]
    if len(dated) == 1:
        return dated[0].position
    if not possible:
        return None
    names = [table.names[end] for end in ends] if table.names else []
    if columns.matches(names, columns.SOURCE) and columns.matches(names, columns.TARGET):
        choices = " or ".join(_choice(table, ends, profile.position) for profile in possible[:4])
        reading.warn(table.origin, f"no column is named as a time, so the graph is static; if one is, pass {choices}")
        return None

    possible = [profile for profile in possible if profile.holds_unix_times] or possible
    possible = [profile for profile in possible if len(profile.counts) > 1] or possible
    if len(possible) > 1:
        raise _ambiguous_times(table, ends, [profile.position for profile in possible])
    time = possible[0].position
    if _could_be_weights(possible[0], ends):
        reading.warn(
            table.origin,
            f"{table.title(time)} is read as the time, but could be a weight; pass --weight-column "
            f"{_spelling(table, time)} if it is a weight, or {_choice(table, ends, time)} if it is the time",
        )
    return time


def _ambiguous_times(table: Table, ends: tuple[int, int], times: list[int]) -> InputError:
    candidates = " and ".join(map(table.title, times[:4]))
    choices = " or ".join(_choice(table, ends, time) for time in times[:4])
    static = f"{_choice(table, ends, None)} for a static graph"
    return InputError(f"{table.origin}: {candidates} could each be the time; pass {choices}, or {static}")


def _could_be_weights(profile: ColumnProfile, ends: tuple[int, int]) -> bool:
    is_a_clock = profile.is_ascending and (profile.position < min(ends) or profile.numbers[-1] >= 10_000)
    return not (profile.holds_unix_times or profile.holds_years or is_a_clock)
