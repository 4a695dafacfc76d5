"""The options that say how data is read, split and given features."""

import os
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, PositiveInt, ValidationInfo, model_validator
from typing_extensions import Self

from spikeloom.base.options import AnyCase, Listed, Section, as_list, lower_case

MAX_SNAPSHOTS = 1_024
MAX_WINDOW = 2**31 - 1
LARGER_VALIDATION_RATIO = 0.15
RATIOS = {"train_ratio", "validation_ratio"}
REBUILT_FEATURES = "diffusion", "deepwalk"
COMPUTED_FEATURES = "rolling", *REBUILT_FEATURES
KEYWORDS = {"labels": (), "features": COMPUTED_FEATURES, "split": ("time",)}
"""The options that name a file, each with the words that mean something else."""

Period = Literal["hour", "day", "week", "month", "quarter", "year"]
_Powers = Annotated[tuple[Annotated[float, Field(ge=0, le=8)], ...], Listed]


def _keyword(value: Any, info: ValidationInfo) -> Any:
    is_keyword = isinstance(value, str) and lower_case(value) in KEYWORDS[str(info.field_name)]
    return lower_case(value) if is_keyword else value


def _names(value: Any) -> Any:
    value = as_list(value)
    return [str(part) for part in value] if isinstance(value, list | tuple) else value


def _name(value: Any) -> Any:
    return str(value) if isinstance(value, int) and not isinstance(value, bool) else value


def _all_as_none(value: Any) -> Any:
    return None if lower_case(value) == "all" else lower_case(value)


def _text_encoding(name: str) -> str:
    try:
        "a".encode(name)
    except (LookupError, ValueError):
        raise ValueError("no such text encoding; try cp1252, latin-1 or utf-16") from None
    return name


def _separator(text: str) -> str:
    text = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}.get(text.lower(), text)
    if not text or any(mark in text for mark in '"\r\n\0'):
        raise ValueError("a separator is some text with no quote or line end, or the word tab or space")
    return text


class DataSettings(Section):
    """How the graph is read and cut into snapshots."""

    labels: str | None = Field(None, description="Table of node and label; found by name in a DATA folder.")
    features: Annotated[str, BeforeValidator(_keyword)] | None = Field(
        None,
        description="A table keyed by node, a .npy file, 'rolling', 'diffusion' or 'deepwalk'. Default: DATA's own, "
        "or else rolling.",
    )
    split: Annotated[str, BeforeValidator(_keyword)] | None = Field(
        None,
        description="A table of each node's part (train, validation or test); or 'time': train on the first "
        "--train-ratio of the events (0.7), and test on the nodes that come after.",
    )
    columns: Annotated[tuple[str, ...], BeforeValidator(_names)] | None = Field(
        None, description="SOURCE,TARGET,TIME of the edge table: names, or positions from 1."
    )
    label_columns: Annotated[tuple[str, ...], BeforeValidator(_names)] | None = Field(
        None, description="NODE,LABEL of the label table, or SOURCE,LABEL,TARGET,LABEL of the edge table."
    )
    weight_column: Annotated[str, BeforeValidator(_name)] | None = Field(
        None, description="The edge table's column of weights or signs. Default: one named weight or sign."
    )
    attributes: Annotated[tuple[str, ...], BeforeValidator(_names)] | None = Field(
        None,
        description="Columns that describe each edge. For links and events: those known when it is scored, "
        "with FIRST..LAST for a vector.",
    )
    outcomes: Annotated[tuple[str, ...], BeforeValidator(_names)] | None = Field(
        None, description="For links and events: columns that are known only after their event."
    )
    outcome_delay: float | str | None = Field(
        None, description="How long after its event an outcome is known: 0, 30d, 12h, or a number in the times' unit."
    )
    outcome_time: Annotated[str, BeforeValidator(_name)] | None = Field(
        None, description="The column with the time at which an event's outcomes were known."
    )
    event_labels: Annotated[str, BeforeValidator(_name)] | None = Field(
        None, description="For --task events: the column with each event's class."
    )
    bipartite: bool = Field(False, description="Sources and targets are different nodes, even where ids are equal.")
    one_kind: bool = Field(False, description="Equal ids are one node, even under a header such as user,item.")
    encoding: Annotated[str, AfterValidator(_text_encoding)] | None = Field(
        None, description="The encoding of text files, such as cp1252 or utf-16. Default: UTF-8."
    )
    separator: Annotated[str, AfterValidator(_separator)] | None = Field(
        None, description="What separates a table's values, such as ';', '::' or tab. Default: found."
    )
    header: bool | None = Field(None, description="Whether the edge table's first row holds names. Default: found.")
    decimal: Literal[".", ","] | None = Field(None, description="The decimal mark of text tables. Default: found.")
    skip_incomplete: bool = Field(False, description="Leave out, and count, the rows with no source or no target.")
    date_order: Annotated[Literal["dmy", "mdy"], AnyCase] | None = Field(
        None, description="How to read dates such as 03/04/2020: dmy or mdy."
    )
    snapshots: Annotated[int | Period | Literal["distinct"], AnyCase] | None = Field(
        None, description="A count, 'distinct' (one per time), or hour, day, week, month, quarter or year."
    )
    snapshot_by: Annotated[Literal["events", "time"], AnyCase] = Field(
        "events", description="What a count of snapshots divides equally: events or time."
    )
    recent_snapshots: Annotated[PositiveInt | Literal["auto", "all"] | None, BeforeValidator(_all_as_none)] = Field(
        None,
        description="Step through only so many last snapshots, or 'all'; the first takes in all earlier events. "
        "Default: as many as the labelled nodes show to matter.",
    )
    window: int | None = Field(
        None, ge=1, le=MAX_WINDOW, description="Snapshots that an edge lasts. Default: edges never disappear."
    )
    directed: bool = Field(False, description="A node's neighbours are only the targets of its own edges.")

    @property
    def reads_weights(self) -> bool:
        return self.features not in REBUILT_FEATURES

    @property
    def most_steps(self) -> int | None:
        """The number of last snapshots that was asked for."""
        return self.recent_snapshots if isinstance(self.recent_snapshots, int) else None

    @property
    def sets_ratio(self) -> bool:
        """Whether a ratio was given. A split is then drawn even if the data has its own."""
        return bool(RATIOS & self.model_fields_set)

    @property
    def splits_by_time(self) -> bool:
        return self.split == "time"

    @property
    def event_columns(self) -> dict[str, tuple[str, ...]]:
        """The columns of attributes, outcomes and event labels that were named, by flag."""
        labels = (self.event_labels,) if self.event_labels else None
        named = {"--attributes": self.attributes, "--outcomes": self.outcomes}
        named |= {"--outcome-time": (self.outcome_time,) if self.outcome_time else None, "--event-labels": labels}
        return {flag: names for flag, names in named.items() if names}

    @model_validator(mode="after")
    def _check_window(self) -> Self:
        if self.window and self.most_steps:
            raise ValueError(
                "recent_snapshots, which the presets accurate and sparse set, joins early snapshots, "
                "so it takes no window"
            )
        if self.window and self.splits_by_time:
            raise ValueError("a split by time joins early snapshots as it moves on, so it takes no window")
        return self

    @model_validator(mode="after")
    def _check_kinds(self) -> Self:
        if self.bipartite and self.one_kind:
            raise ValueError("bipartite and one_kind contradict each other")
        return self


class ExampleSettings(Section):
    """What is to be learned, from which nodes, and with which computed features."""

    task: Annotated[str, AnyCase] = Field(
        "nodes", description="What to learn: nodes or events (their classes), links (future ones), or an added task."
    )
    train_ratio: float = Field(
        0.6, gt=0, lt=1, description="Share of labelled nodes for training, validation included. Of events: 0.85."
    )
    validation_ratio: float = Field(
        0.05, gt=0, lt=1, description="Share of labelled nodes for validation. Of events: 0.15."
    )
    inductive: bool = Field(False, description="Hide the test nodes and their edges during training.")
    feature_size: int = Field(128, ge=2, le=1_024, description="Dimensions of computed features: of their long range.")
    fading: _Powers | None = Field(
        None,
        min_length=1,
        description="Computed features weigh an event by (1 + age)^-POWER. Several powers share the dimensions "
        "equally. Default: 0 or 2, as the validation nodes choose.",
    )
    label_input: Annotated[Literal["auto", "none"], AnyCase] = Field(
        "auto", description="auto: known labels are an input too, if that helps on the labelled nodes; or none."
    )
    only_own_features: bool = Field(False, description="Add nothing to your own features, even where it would help.")
    seed: int = Field(0, ge=0, lt=2**32, description="Seeds the split, the weights and the sampler.")

    @model_validator(mode="after")
    def _check_split(self) -> Self:
        if self.validation_ratio >= self.train_ratio:
            raise ValueError("train_ratio includes the validation nodes, so it must exceed validation_ratio")
        if self.feature_size < 2 * len(self.fading or ()):
            raise ValueError("feature_size must leave at least 2 dimensions for each power of fading")
        return self


class PreparationSettings(Section):
    """Options that have no flag. A model or a preset sets them, and a run stores them to resume as it began."""

    default_features: Literal["rolling", "diffusion"] = Field("rolling", description="For data with no features.")
    align_features: bool = Field(True, description="Rotate each snapshot's rolling features onto those before.")
    label_levels: int = Field(1, ge=1, description="Above 1, known labels come as thermometer codes, for an encoder.")
    labels_may_suffice: bool = Field(False, description="Compute no other features, if none adds to known labels.")
    extended_histories: bool = Field(True, description="A stream's repeats count, and its nodes keep sets and rates.")
    sparse_features: bool = Field(False, description="Keep only the last snapshot's features, as a sparse matrix.")
    scale_by_snapshot: bool = Field(False, description="Standardise each snapshot of a .npy file as one flat vector.")
    skewed_validation_ratio: float | None = Field(
        LARGER_VALIDATION_RATIO, description="Replaces the default validation_ratio if one class dominates."
    )


class ReadingSettings(PreparationSettings, ExampleSettings, DataSettings):
    """All options that decide the prepared data, whichever model is then trained on it."""

    @model_validator(mode="after")
    def _check_time_split(self) -> Self:
        if self.splits_by_time and self.inductive:
            raise ValueError("a split by time hides the test nodes already, so it takes no --inductive")
        return self

    @staticmethod
    def from_json(options: Mapping[str, Any]) -> "ReadingSettings":
        """Pick the reading options out of stored ones. They were validated when they were given, so not again."""
        return ReadingSettings.model_construct(**{name: options[name] for name in options.keys() & READING_OPTIONS})

    def to_json(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude_unset=True, warnings=False)


READING_OPTIONS = frozenset(ReadingSettings.model_fields)
_TABLE_OPTIONS = "columns", "separator", "header", "decimal", "skip_incomplete", "date_order", "encoding"
EVENT_OPTIONS = frozenset({"outcomes", "outcome_delay", "outcome_time", "event_labels"})


def table_options(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Pick the options that overrule a run's schema out of a command's arguments. None is not given."""
    options = {name: arguments[name] for name in _TABLE_OPTIONS}
    return options | {"skip_incomplete": options["skip_incomplete"] or None}


def inherited_options(given: Mapping[str, Any], trained: DataSettings) -> dict[str, Any]:
    """Complete the options for later data with those of the training that its schema does not hold."""
    return {**given, **{name: given.get(name) or getattr(trained, name) for name in ("encoding", "skip_incomplete")}}


def separate_objects(options: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Split the options that are not None into plain values, and labels, features or a split given as objects."""
    values, objects = {}, {}
    for name, value in options.items():
        if name in KEYWORDS and value is not None and not isinstance(value, str | os.PathLike):
            objects[name] = value
        elif value is not None:
            values[name] = os.fspath(value) if isinstance(value, os.PathLike) else value
    return values, objects
