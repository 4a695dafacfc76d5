"""The options that say how a graph is read."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo, model_validator
from typing_extensions import Self

from spikeloom.base.options import AnyCase, Section, as_list, lower_case

MAX_SNAPSHOTS = 1_024
MAX_WINDOW = 2**31 - 1
RATIOS = {"train_ratio", "validation_ratio"}
REBUILT_FEATURES = "diffusion", "deepwalk"
COMPUTED_FEATURES = "rolling", *REBUILT_FEATURES
KEYWORDS = {"labels": (), "features": COMPUTED_FEATURES, "split": ("time",)}
"""The options that name a file, each with the words that mean something else."""

Period = Literal["hour", "day", "week", "month", "quarter", "year"]


def _keyword(value: Any, info: ValidationInfo) -> Any:
    is_keyword = isinstance(value, str) and lower_case(value) in KEYWORDS[str(info.field_name)]
    return lower_case(value) if is_keyword else value


def _names(value: Any) -> Any:
    value = as_list(value)
    return [str(part) for part in value] if isinstance(value, list | tuple) else value


def _name(value: Any) -> Any:
    return str(value) if isinstance(value, int) and not isinstance(value, bool) else value


def _text_encoding(name: str) -> str:
    try:
        "a".encode(name)
    except (LookupError, ValueError):
        raise ValueError("no such text encoding; try cp1252, latin-1 or utf-16") from None
    return name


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
        None, description="Columns that describe each edge. For links and events: those known when it is scored."
    )
    outcomes: Annotated[tuple[str, ...], BeforeValidator(_names)] | None = Field(
        None, description="For links and events: columns that are known only after their event."
    )
    event_labels: Annotated[str, BeforeValidator(_name)] | None = Field(
        None, description="For --task events: the column with each event's class."
    )
    bipartite: bool = Field(False, description="Sources and targets are different nodes, even where ids are equal.")
    one_kind: bool = Field(False, description="Equal ids are one node, even under a header such as user,item.")
    encoding: Annotated[str, AfterValidator(_text_encoding)] | None = Field(
        None, description="The encoding of text files, such as cp1252 or utf-16. Default: UTF-8."
    )
    date_order: Annotated[Literal["dmy", "mdy"], AnyCase] | None = Field(
        None, description="How to read dates such as 03/04/2020: dmy or mdy."
    )
    snapshots: Annotated[int | Period | Literal["distinct"], AnyCase] | None = Field(
        None, description="A count, 'distinct' (one per time), or hour, day, week, month, quarter or year."
    )
    snapshot_by: Annotated[Literal["events", "time"], AnyCase] = Field(
        "events", description="What a count of snapshots divides equally: events or time."
    )
    recent_snapshots: int | None = Field(
        None, ge=1, description="Keep only so many last snapshots; the first of them takes in all earlier events."
    )
    window: int | None = Field(
        None, ge=1, le=MAX_WINDOW, description="Snapshots that an edge lasts. Default: edges never disappear."
    )
    directed: bool = Field(False, description="A node's neighbours are only the targets of its own edges.")

    @property
    def reads_weights(self) -> bool:
        return self.features not in REBUILT_FEATURES

    @property
    def sets_ratio(self) -> bool:
        """If so, a split is drawn even where the data has its own. The ratios are a subclass's options."""
        return bool(RATIOS & self.model_fields_set)

    @property
    def splits_by_time(self) -> bool:
        return self.split == "time"

    @property
    def event_columns(self) -> dict[str, tuple[str, ...]]:
        """By flag, those that were given."""
        labels = (self.event_labels,) if self.event_labels else None
        named = {"--attributes": self.attributes, "--outcomes": self.outcomes, "--event-labels": labels}
        return {flag: names for flag, names in named.items() if names}

    @model_validator(mode="after")
    def _check_window(self) -> Self:
        if self.window and self.recent_snapshots:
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
