"""The table that compares a float model with its integer network. At run time it is plain dicts."""

from typing_extensions import TypedDict


class LayerFidelity(TypedDict):
    """One layer in float and in integers. `silenced` and `woken` list neurons. None stands for what is not measured."""

    layer: int
    name: str
    neurons: int
    float_spikes: int
    integer_spikes: int
    count_error: float
    moved_share: float | None
    silenced: list[int]
    woken: list[int]
    weight_error: float | None
    zeroed_share: float | None
    scale: int
    range_used: float


class FidelitySummary(TypedDict):
    """The layers, compared on so many `nodes`. If `trained_quantized`, the integer network is the scored one."""

    nodes: int
    trained_quantized: bool
    layers: list[LayerFidelity]
