"""The reading rules of runs that were stored without any."""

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
