"""Finds a training table's source, target and time: by the user's choice, by the header, or else by the values."""

import itertools
import math
from collections.abc import Sequence

from spikeloom.base.errors import InputError
from spikeloom.graphs.readers import columns
from spikeloom.graphs.readers.evidence import (
    CLEAR_LEAD,
    FEW_ROWS,
    ColumnProfile,
    label_pairs,
    overrules_order,
    rank_pairs,
)
from spikeloom.graphs.readers.reading import Reading
from spikeloom.graphs.readers.table import Table, texts
from spikeloom.graphs.readers.times import is_bare_date, is_clock

ADVICE = "pass --columns SOURCE,TARGET,TIME (names, or positions from 1)"

_NARROW = 5  # columns: a time, two nodes and their classes
_MAX_WEIGHED = 12
_SLIGHT_LEAD = 0.1
_NEVER_TIMES = columns.name_tiers("id idx index edgeid key label statelabel sign")
_LAST_TIMES = columns.name_tiers("timeset", "blocknumber blockheight")
_LABEL_WORDS = ("label", "class", "group", "category", "community", "role", "status")


def chosen_roles(table: Table, chosen: Sequence[str]) -> list[int]:
    if len(chosen) not in (2, 3, 4):
        forms = "SOURCE,TARGET, SOURCE,TARGET,TIME or SOURCE,TARGET,DATE,TIME"
        raise InputError(f"{table.origin}: --columns takes {forms}")
    return columns.chosen_columns(table, chosen, "--columns")


def find_roles(table: Table, reserved: Sequence[int], reading: Reading) -> list[int]:
    """Find the columns of the source, the target, any time and any time of day, passing over the `reserved` ones."""
    pairs = _dates_with_clocks(table)
    if reading.settings.columns is not None:
        roles = chosen_roles(table, reading.settings.columns)
    else:
        _refuse_a_matrix(table)
        taken = [*reserved, *columns.matches(table.names, columns.WEIGHT), *(clock for _, clock in pairs)]
        free = columns.other_columns(table, *taken)
        times = _named_times(table, free, reading)
        free = [column for column in free if column not in times]
        ends = _find_ends(table, free, times[:1], reading)
        if len(times) > 1:
            raise _ambiguous_times(table, ends, times)
        rest = [ColumnProfile(n, table.columns[n]) for n in free[:_MAX_WEIGHED] if n not in ends and not times]
        roles = [*ends, *(times or _unnamed_time(table, ends, rest, reading))]
    return next(([*roles[:2], *pair] for pair in pairs if len(roles) == 3 and roles[2] in pair), roles)


def named_ends(names: Sequence[str], free: Sequence[int]) -> list[tuple[int, int]]:
    """Return the pairs of columns that the header best names as the source and the target."""
    others = set(range(len(names))) - set(free)
    sources, targets = (columns.matches(names, role, others) for role in (columns.SOURCE, columns.TARGET))
    keys = [columns.name_key(name) for name in names]
    if not sources and "i" in keys and "j" in keys:  # beside u, i is the item
        return [(keys.index("i"), keys.index("j"))]
    if sources and targets:
        return [(source, target) for source in sources for target in targets]
    worded = [pair for pair in columns.worded_ends(names) if pair[0] < columns.PROPERTY and others.isdisjoint(pair[1:])]
    if worded:
        return [(source, target) for rank, source, target in worded if rank == worded[0][0]]
    pair = [column for column in columns.two_kinds(names) if column in free]
    if len(pair) != 2 or not {*sources, *targets} <= {*pair}:
        return [] if sources or targets else [ends for ends in columns.numbered_ends(names) if others.isdisjoint(ends)]
    return [(pair[1], pair[0]) if pair[1] in sources or pair[0] in targets else (pair[0], pair[1])]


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


def refuse_other_order(table: Table, roles: Sequence[int]) -> None:
    """Refuse a later table with no header whose values clearly put the nodes in other columns than the run's."""
    if table.names or len(table.columns) > _NARROW or len(table) < FEW_ROWS:
        return
    profiles = [ColumnProfile(*column) for column in enumerate(table.columns)]
    likeness = rank_pairs([profile for profile in profiles if not profile.holds_dates])
    trained = min(roles[:2]), max(roles[:2])
    if trained not in likeness:
        return
    ends = max(likeness, key=likeness.__getitem__)
    if overrules_order([profiles[n] for n in ends], likeness[ends], likeness[ends] - likeness[trained]):
        choices = f"{_choice(table, *ends, *_likeliest_time(profiles, ends))} or {_choice(table, *roles)}"
        cause = f"the run's nodes are in {table.titles(roles[:2])}, but here they seem to be in {table.titles(ends)}"
        raise InputError(f"{table.origin}: {cause}; pass {choices}")


def _named_labels(table: Table, end: int, role: columns.Role, letters: str) -> list[int]:
    """Find columns such as `source_label`, `class1` or SocioPatterns' `Ci`."""
    marks = {*role[0], *letters, columns.kind_name(table.names[end])}
    names = {name for mark in marks for word in _LABEL_WORDS for name in (mark + word, word + mark)}
    return columns.matches(table.names, (frozenset({*names, "c" + letters[0]}),))


def _refuse_a_matrix(table: Table) -> None:
    size = len(table)
    if size > 2 and len(table.columns) == size + 1 and set(table.names[1:]) == set(texts(table.columns[0])):
        advice = "give a row for each edge, as pandas.read_csv(FILE, index_col=0).stack().loc[lambda w: w != 0] has"
    elif size > _NARROW and len(table.columns) == size and all(cells.dtype.kind in "if" for cells in table.columns):
        advice = "in Python, give scipy.sparse.coo_matrix(values) as DATA"
    else:
        return
    raise InputError(f"{table.origin}: this is an adjacency matrix, not a table of edges; {advice}")


def _dates_with_clocks(table: Table) -> list[tuple[int, int]]:
    """Pair each column of times of day with the dates that it is named for, or with no name with those beside it."""
    first = [table.cell(0, column) for column in range(min(len(table.columns), 100))]
    names = table.names or [""] * len(first)
    pairs: dict[int, int] = {}
    for clock in (column for column, cell in enumerate(first) if is_clock(cell)):
        for day in sorted(range(len(first)), key=lambda day: abs(day - clock)):
            fits = columns.names_time_of_day(names[clock], names[day]) if names[clock] else abs(day - clock) == 1
            if fits and day not in pairs and is_bare_date(first[day]):
                pairs[day] = clock
                break
    return list(pairs.items())


def _named_times(table: Table, free: list[int], reading: Reading) -> list[int]:
    """Find the columns that are named as the time. One such as `travel_time` must hold moments, too."""
    others = set(range(len(table.names))) - set(free)
    named = columns.matches(table.names, columns.TIME, others)
    if not reading.rules.detects_dialects or columns.matches(table.names, columns.TIME[:1], others):
        return named
    worded = (ColumnProfile(n, table.columns[n]) for n in columns.worded_times(table.names) if n not in others)
    moments = [own.position for own in worded if any(own.signs_of_time)]
    # Gephi writes its column even for a static graph.
    last = [n for n in columns.matches(table.names, _LAST_TIMES, others) if any(texts(table.columns[n][:1]))]
    return list(dict.fromkeys(moments + named)) or last


def _find_ends(table: Table, free: list[int], time: list[int], reading: Reading) -> tuple[int, int]:
    by_position = reading.rules.columns_by_position
    named = [] if by_position else named_ends(table.names, free)
    if len(named) == 1:
        return named[0]
    source, target = (columns.matches(table.names, role)[:1] for role in (columns.SOURCE, columns.TARGET))
    known = [column for column in (*source, *target) if column in free]
    profiles = {n: ColumnProfile(n, table.columns[n]) for n in known + free[:_MAX_WEIGHED]}
    undated = [n for n, profile in profiles.items() if n in known or not profile.holds_dates]

    def directed(pair: Sequence[int], firsts: Sequence[int] = ()) -> tuple[int, int]:
        first, second = sorted(pair)
        is_reversed = second in source or first in target or (second in firsts and first not in (*firsts, *source))
        return (second, first) if is_reversed else (first, second)

    if len(undated) == 2 or (by_position and len(undated) > 2):
        return directed(undated[:2])
    likeness = rank_pairs([profiles[n] for n in sorted(undated)])
    ids = {n for n, name in enumerate(table.names) if columns.is_id_name(name)}
    pairs = [pair for pair in likeness if set(known[:1]) <= set(pair)]
    pairs.sort(key=lambda pair: -likeness[pair] - len(ids.intersection(pair)))
    people = [n for n, name in enumerate(table.names) if columns.is_person(name)]
    likeliest = [directed(pair, people) for pair in pairs]
    worded = [pair[1:] for pair in columns.worded_ends(table.names) if set(pair[1:]) <= set(free)]
    offered = list(dict.fromkeys([*named, *likeliest[:1], *worded, *likeliest]))[:4]
    advice = _offers(table, [[*pair, *(time or _likeliest_time([*profiles.values()], pair))] for pair in offered])
    if pairs and not table.names and len(table.columns) <= _NARROW:
        ends, usual = pairs[0], next(iter(likeness))
        lead = likeness[ends] - (likeness[pairs[1]] if pairs[1:] else -math.inf)
        if lead >= CLEAR_LEAD if ends == usual else overrules_order([profiles[n] for n in ends], likeness[ends], lead):
            return ends
        is_scant = len(table) < FEW_ROWS or sum(len(profile.distinct) > 2 for profile in profiles.values()) < 2
        if is_scant or (ends == usual and lead >= _SLIGHT_LEAD):
            reading.warn(table.origin, f"{table.titles(usual)} are the nodes mostly by position; to choose, {advice}")
            return usual
    if not table.names:
        advice += " (or --header, if its first row holds names)"
    raise InputError(f"{table.origin}: cannot tell the source and target; {columns.list_columns(table)}; {advice}")


def _offers(table: Table, choices: list[list[int]]) -> str:
    """Offer each choice of columns, and the first one's ends as a static graph."""
    if not choices:
        return ADVICE
    offers = " or ".join(_choice(table, *choice) for choice in choices)
    if len(choices[0]) == 2:
        return f"pass {offers} for a static graph, and add a third column for a time"
    return f"pass {offers} or {_choice(table, *choices[0][:2])} for a static graph"


def _choice(table: Table, *chosen: int) -> str:
    return f"--columns {columns.spelling(table, chosen)}"


def _by_likeness_to_time(profiles: Sequence[ColumnProfile], ends: Sequence[int]) -> list[ColumnProfile]:
    possible = [profile for profile in profiles if profile.holds_values and profile.position not in ends]
    return sorted(possible, key=lambda own: own.signs_of_time, reverse=True)


def _likeliest_time(profiles: Sequence[ColumnProfile], ends: Sequence[int]) -> list[int]:
    return [own.position for own in _by_likeness_to_time(profiles, ends)[:1] if any(own.signs_of_time)]


def _unnamed_time(table: Table, ends: tuple[int, int], rest: list[ColumnProfile], reading: Reading) -> list[int]:
    """Take a column of dates for the time, or with no header a sorted one. Any other number is only offered."""
    excluded = [*columns.matches(table.names, _NEVER_TIMES), *find_end_labels(table, ends)]
    possible = _by_likeness_to_time(rest, excluded)
    times = [profile for profile in possible if profile.holds_dates]
    if not times and (reading.rules.columns_by_position or not table.names):
        times = [profile for profile in possible if profile.is_sorted or reading.rules.columns_by_position]
        times = [profile for profile in times if profile.holds_unix_times] or times
    if len(times) > 1:
        raise _ambiguous_times(table, ends, [profile.position for profile in times])
    if times and (times[0].holds_dates or times[0].holds_unix_times or len(table) >= FEW_ROWS):
        return [times[0].position]
    if not possible:
        return []
    choices = " or ".join(_choice(table, *ends, profile.position) for profile in possible[:4])
    first = (times or possible)[0]
    weight = f"--weight-column {columns.spelling(table, [first.position])}"
    could_be_static = len(table) < FEW_ROWS or all(profile.holds_weights for profile in possible)
    if times:
        cause = "is read as the time, but could be a weight"
    elif not table.names and (first.holds_unix_times or not could_be_static):
        cause = "could be the time, but is not sorted"
        raise InputError(f"{table.origin}: {table.title(first.position)} {cause}; pass {choices}, or {weight}")
    else:
        cause = f"is not {'named as a time' if table.names else 'sorted'}, so the graph is read as static"
    reading.warn(table.origin, f"{table.title(first.position)} {cause}; pass {choices} for a time, or {weight}")
    return [profile.position for profile in times]


def _ambiguous_times(table: Table, ends: tuple[int, int], times: list[int]) -> InputError:
    candidates = " and ".join(map(table.title, times[:4]))
    choices = [[*ends, time] for time in times[:4]]
    for day, clock in itertools.permutations(times[:4] if table.names else (), 2):
        if columns.names_time_of_day(table.names[clock], table.names[day]) and is_bare_date(table.cell(0, day)):
            choices.insert(0, [*ends, day, clock])
    return InputError(f"{table.origin}: {candidates} could each be the time; {_offers(table, choices)}")
