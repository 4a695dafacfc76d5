"""The options that say how a graph is read."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, model_validator
from typing_extensions import Self

from spikeloom.base.options import AnyCase, Section, as_list, lower_case

MAX_SNAPSHOTS = 1_024
COMPUTED_FEATURES = "diffusion", "deepwalk"

Period = Literal["hour", "day", "week", "month", "quarter", "year"]


def _keyword(value: Any) -> Any:
    return lower_case(value) if isinstance(value, str) and lower_case(value) in COMPUTED_FEATURES else value


def _names(value: Any) -> Any:
    value = as_list(value)
    return [str(part) for part in value] if isinstance(value, list | tuple) else value


class DataSettings(Section):
    """How the graph is read and cut into snapshots."""

    labels: str | None = Field(None, description="Table of node and label; found by name in a DATA folder.")
    features: Annotated[str, BeforeValidator(_keyword)] | None = Field(
        None, description="A table keyed by node, a .npy file, 'diffusion' or 'deepwalk'. Default: DATA's own, if any."
    )
    columns: Annotated[tuple[str, ...], BeforeValidator(_names)] | None = Field(
        None, description="SOURCE,TARGET,TIME of the edge table: names, or positions from 1."
    )
    label_columns: Annotated[tuple[str, ...], BeforeValidator(_names)] | None = Field(
        None, description="NODE,LABEL of the label table: names, or positions from 1."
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
    window: int | None = Field(None, ge=1, description="Snapshots that an edge lasts. Default: edges never disappear.")
    directed: bool = Field(False, description="A node's neighbours are only the targets of its own edges.")

    @model_validator(mode="after")
    def _check_window(self) -> Self:
        if self.window and self.recent_snapshots:
            raise ValueError(
                "recent_snapshots, which the presets accurate and sparse set, joins early snapshots, "
                "so it takes no window"
            )
        return self
