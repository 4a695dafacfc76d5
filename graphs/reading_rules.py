"""The rules that the readers follow. A run stores its own, so that the same files always give it the same data."""

from dataclasses import asdict, dataclass, replace
from typing import Any


@dataclass(frozen=True)
class ReadingRules:
    """Rules for reading files, beyond the user's options.

    Attributes:
        infers_schema: Look in the training data for kinds of node, labels in the edge table, split columns and
            copies of the labels among the features. Otherwise it is read as later data is, by the stored schema.
        columns_by_position: Take the first columns that hold no dates for the source and the target, unless the
            header has their usual names. Otherwise other names and the values count too.
        detects_dialects: Recognise KONECT's header, Gephi's and GEXF's time attributes, Matrix Market files
            without the exact banner, a frame's named index, and the impossible days in the Patent data.
        reads_weights: Read a table's weight and sign columns.
        reads_partial_splits: Accept a split in arrays of any known form, even with a part missing.
        float32_features: Round all features to float32, even columns that need more digits.
        reads_missing_codes: Take numbers such as -999 to mean that a node has no label.
        no_label_words: If set, the only lower-case words that can mean that a node has no label.
    """

    infers_schema: bool = True
    columns_by_position: bool = False
    detects_dialects: bool = True
    reads_weights: bool = True
    reads_partial_splits: bool = True
    float32_features: bool = False
    reads_missing_codes: bool = True
    no_label_words: tuple[str, ...] | None = None

    def to_json(self) -> dict[str, Any]:
        return asdict(self) | {"no_label_words": self.no_label_words and list(self.no_label_words)}

    @classmethod
    def from_json(cls, record: dict[str, Any]) -> "ReadingRules":
        words = record["no_label_words"]
        return replace(cls(**record), no_label_words=words and tuple(words))
