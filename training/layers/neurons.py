"""Leaky integrate-and-fire neurons with an adaptive threshold in PyTorch, in float or quantized."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple, TypeVar, overload

import numpy as np
import torch
from torch import Tensor, nn

from spikeloom.base.arrays import Array
from spikeloom.base.errors import InputError
from spikeloom.conversion.builder import Builder
from spikeloom.conversion.float_neuron import FloatNeuron
from spikeloom.conversion.float_trace_neuron import DEFAULT_GROUPS, AnyReset, FloatTraceNeuron
from spikeloom.conversion.proxies import NotConvertibleError, Values, require_currents
from spikeloom.conversion.stock_neuron import StockNeuron
from spikeloom.training.layers.equations import Constant, Equations, NeuronState
from spikeloom.training.layers.layer import Layer, straight_through
from spikeloom.training.layers.scan import Feedback, Firing, Integer, Stock, run_steps
from spikeloom.training.layers.settings import (
    IF_FLOOR,
    PER_NEURON,
    LayerNeuronSettings,
    NeuronKind,
    NeuronSettings,
    Surrogate,
)
from spikeloom.training.layers.surrogates import steepest_slope

PerNeuron = float | Tensor
_Value = TypeVar("_Value")

_as_stock = lru_cache(FloatNeuron.as_stock)  # every batch asks for it
_LEAST_THRESHOLD = 1e-30  # one that underflowed to zero would be reached with no input
_LEAST_DISTANCE = 1e-3  # of a learned threshold from v_reset


class NeuronFormat(NamedTuple):
    """A quantized layer's format: its scale `unit`, its number of `steps`, and its neuron as it was `converted`."""

    unit: int
    steps: int
    converted: FloatNeuron | FloatTraceNeuron


class Neurons(Layer):
    """Spiking neurons whose threshold rises with each spike and then decays. At each step:

        i         = i + (I - i) / tau_syn
        V         = V + (i - (V - v_reset)) / tau          for `if`: V = V + i
        spike     = V >= threshold
        V         = v_reset after a spike
        threshold = threshold_baseline + threshold_decay · (threshold - threshold_baseline) + threshold_gain · spike

    `tau`, `tau_syn` and the four constants of the threshold may each be a tensor, with a value for each channel.
    One that is a `torch.nn.Parameter`, or that requires a gradient, is learned, and is kept within its range.

    Args:
        neuron: `lif`, `plif` (it learns tau) or `if` (no leak).
        tau: The membrane's time constant, in steps. At 1, the potential has no memory.
        tau_syn: The synapse's time constant, in steps. At 1, the current has none.
        v_reset: The potential at rest and after a spike.
        v_leak: If given, V starts here and leaks to it, and `v_reset` is only the potential after a spike.
        threshold: The threshold at the first step.
        threshold_baseline: What the threshold relaxes to. For the usual adaptive neuron, give it `threshold`'s value.
        threshold_decay: The share of the threshold's distance from its baseline that is kept each step.
        threshold_gain: What a spike adds to the threshold.
        strict_threshold: Fire on `V > threshold`.
        reset: `zero`, as above. `subtract` takes the first threshold off V in the next step, after the leak, as
            snnTorch does; `subtract-now` takes it off in the same step.
        floor: An `if` neuron that resets to zero stops sinking here, measured from `v_reset`. None lets it sink.
        surrogate: The spike's surrogate gradient: `sigmoid`, `triangle`, `arctan`, `superspike`
            or `multi-gaussian`.
        alpha: The surrogate's shape parameter.
        weight_bits: From 2 to 8. Quantized or converted, each weight into these neurons has so many, with its sign.
        tau_levels: Quantized or converted, `tau` and `tau_syn` are rounded to so many distinct pairs of values.

    Shapes:
        Currents `[steps, batch, ...]` give spikes of the same shape. `neurons(currents)` starts at rest.
        `neurons(currents, state)` goes on from a `NeuronState`, and returns the spikes and the next state.

    Attributes:
        format: Once the layer is quantized, its `NeuronFormat`. Until then, None.
        spike_cost: Training's gradients are as if each spike added this to its sample's loss.
        observer: If set, each call gives it the spikes, and each potential's margin over its threshold.
    """

    def __init__(
        self,
        *,
        neuron: NeuronKind = "lif",
        tau: PerNeuron = 1.0,
        tau_syn: PerNeuron = 1.0,
        v_reset: float = 0.0,
        v_leak: PerNeuron | None = None,
        threshold: PerNeuron = 1.0,
        threshold_baseline: PerNeuron = 0.0,
        threshold_decay: PerNeuron = 0.7,
        threshold_gain: PerNeuron = 0.2,
        strict_threshold: bool = False,
        reset: AnyReset = "zero",
        floor: float | None = IF_FLOOR,
        surrogate: Surrogate = "sigmoid",
        alpha: float = 1.0,
        weight_bits: int = 8,
        tau_levels: int = DEFAULT_GROUPS,
    ) -> None:
        super().__init__()
        given = {name: value for name, value in locals().items() if name in LayerNeuronSettings.model_fields}
        tensors = {name: _as_tensor(name, value) for name, value in given.items() if _is_tensor(value)}
        for pick in torch.min, torch.max, torch.mean:
            self.settings = LayerNeuronSettings.parse(given | {name: pick(t).item() for name, t in tensors.items()})
        self.format: NeuronFormat | None = None
        self._results: dict[str, tuple[Any, ...]] = {}
        self.spike_cost = 0.0
        self.observer: Callable[[Tensor, Tensor], None] | None = None
        self.drive_logit: nn.Parameter | None = None
        if self.settings.neuron == "plif" and "tau" in tensors:
            tensors["tau"] = tensors["tau"] if tensors["tau"].requires_grad else nn.Parameter(tensors["tau"])
        elif self.settings.neuron == "plif":
            self.drive_logit = nn.Parameter(torch.tensor(1 / self.settings.tau).logit())
        self._per_neuron = tuple(tensors)
        for name, tensor in tensors.items():
            setattr(self, name, tensor if isinstance(tensor, nn.Parameter) else nn.Buffer(tensor))

    @property
    def unit(self) -> int | None:
        """The fixed-point scale, which is the integer that stands for 1.0; None unless the layer is quantized."""
        return self.format.unit if self.format else None

    @property
    def is_plain(self) -> bool:
        """Whether it is SpikeNet's neuron, which the fused kernels and `StockNeuron` can hold."""
        return not self._per_neuron and self.settings.is_plain and not self._has_traces

    @property
    def _has_traces(self) -> bool:
        return self.format is not None and isinstance(self.format.converted, FloatTraceNeuron)

    def arguments(self) -> dict[str, Any]:
        tensors = {name: getattr(self, name) for name in self._per_neuron}
        added = LayerNeuronSettings.model_fields.keys() - NeuronSettings.model_fields.keys()
        usual = added - self.settings.model_dump(exclude_defaults=True).keys()  # which a built-in model does not take
        return self.settings.model_dump(exclude=usual) | {
            name: {
                "shape": list(tensor.shape),
                "learned": isinstance(tensor, nn.Parameter),
                "mean": getattr(self.settings, name),
            }
            for name, tensor in tensors.items()
        }

    def extra_repr(self) -> str:
        shown = super().extra_repr()
        if self.unit is None:
            return shown
        return f"{shown}, unit={self.unit}".removeprefix(", ")

    def initial_state(self) -> NeuronState:
        """Return the state at rest, which fits currents of any shape."""
        return NeuronState(torch.as_tensor(self._resting()), torch.as_tensor(self.equations().threshold) * 1.0)

    @overload
    def forward(self, currents: Tensor) -> Tensor: ...

    @overload
    def forward(self, currents: Tensor, state: NeuronState) -> tuple[Tensor, NeuronState]: ...

    def forward(self, currents: Tensor, state: NeuronState | None = None) -> Tensor | tuple[Tensor, NeuronState]:
        result: Tensor | tuple[Tensor, NeuronState] = self.run(currents, state)
        return result

    def run(self, currents: Tensor, state: NeuronState | None, feedback: Feedback | None = None) -> Any:
        """Do what `forward` does, with the `feedback` of a recurrent layer."""
        self._require_shape(currents.shape[2:])
        settings = self.settings
        firing = Firing(settings.strict_threshold, settings.surrogate, settings.alpha, self.spike_cost, self.observer)
        integer: Integer | Stock | None = None
        if self.format and self._has_traces:
            integer = self._remembered(Neurons._integer, currents.shape[-1:] if feedback else currents.shape[2:])
        elif stock := self.stock_neuron():
            integer = Stock(stock, self.unit or 1)
        scaled = currents * (self.gain() if isinstance(integer, Stock) else self.drive())
        first = state or (None if settings.v_leak is None else self.initial_state())
        spikes, last = run_steps(self.equations(), firing, scaled, first, feedback, integer)
        return spikes if state is None else (spikes, last)

    def wire(self, builder: Builder, currents: Any, state: Any = None, feedback: Any = None) -> Values:
        if state is not None:
            raise NotConvertibleError("is given a state; leave it out here, and give `infer` one to go on from")
        shape = require_currents(currents).sample_shape
        try:
            self._require_shape(shape)
        except InputError as error:
            raise NotConvertibleError(str(error).removeprefix("the neurons ")) from None
        neuron = self.constants() if self.is_plain and not feedback else self.trace_constants(shape)
        return builder.fire(self, currents, neuron, self.settings.weight_bits, feedback)

    def drive(self) -> Tensor:
        """Return what a current of 1 adds to the potential in its own step."""
        drive = torch.as_tensor(1 / self._value("tau")) if self.drive_logit is None else self.drive_logit.sigmoid()
        return drive / self._value("tau_syn") if self._differs("tau_syn", 1) else drive

    def gain(self) -> Tensor:
        """Return the same in fixed point, if the layer is quantized."""
        scale = self.unit or 1
        return self.drive() * (
            scale / (self._value("threshold") - self.settings.v_reset) if self._has_traces else scale
        )

    def integer_gain(self) -> Array | float:
        """Return `gain` as conversion computes it."""
        assert self.format
        if not self._has_traces:
            return self.constants().input_gain(self.format.unit)
        return self._remembered(Neurons._trace_gain, self.gain().shape)

    def leak(self) -> Tensor | None:
        """Return the factor by which the potential decays each step, or None if it keeps no potential."""
        if self.settings.neuron == "if":
            return torch.tensor(1.0)
        if not self._differs("tau", 1):
            return None
        leak = 1 - (torch.as_tensor(1 / self._value("tau")) if self.drive_logit is None else self.drive_logit.sigmoid())
        return straight_through(leak, self.working_constants().leak) if self.stock_neuron() else leak

    def feedback_share(self) -> float:
        """Return the share of the gradient that passes from a raised threshold back to the spike that raised it.

        Each step multiplies the threshold's gradient by decay - gain · slope. Below -1, it would grow without end.
        """
        gain, decay = (torch.as_tensor(self._value(name), dtype=torch.float64) for name in PER_NEURON[-2:])
        feedback = gain * steepest_slope(self.settings.surrogate, self.settings.alpha)
        return min(((1 + decay) / feedback).min().item(), 1.0)

    def equations(self) -> Equations:
        """Return the constants of a step. Those of a quantized `is_plain` layer are in fixed point."""
        settings, leak, rest = self.settings, self.leak(), self.settings.v_reset
        threshold, decay, gain = (self._value(f"threshold{name}") for name in ("", "_decay", "_gain"))
        floor = settings.floor if settings.neuron == "if" and settings.reset == "zero" else None
        if self.stock_neuron():
            fixed = self.working_constants()
            threshold, decay, gain, rest, floor = fixed.threshold, fixed.decay, fixed.gain, fixed.rest, None
        kept = {"subtract": 1, "subtract-now": 0 if leak is None else leak}.get(settings.reset)
        return Equations(
            synapse=1 - 1 / self._value("tau_syn") if self._differs("tau_syn", 1) else None,
            leak=leak,
            subtracted=None if kept is None else kept * (threshold - rest),
            threshold=threshold,
            decay=decay,
            relaxation=(1 - decay) * self._value("threshold_baseline") + _LEAST_THRESHOLD,
            gain=gain,
            rest=rest,
            floor=floor,
            feedback_share=self.feedback_share(),
            inflow=None if settings.v_leak is None else (1 if leak is None else 1 - leak) * self._resting(),
        )

    def constants(self) -> FloatNeuron:
        """Return the constants of an `is_plain` layer."""
        settings = self.settings
        drive = np.float32(1 / settings.tau if self.drive_logit is None else self.drive().item())
        integrates = settings.neuron == "if"
        subtracts = settings.reset == "subtract"
        neuron = FloatNeuron(
            leak=1.0 if integrates else float(1 - drive),
            drive=float(drive),
            threshold=settings.threshold,
            decay=settings.threshold_decay,
            gain=settings.threshold_gain,
            rest=settings.v_reset,
            floor=IF_FLOOR if integrates and not subtracts else None,
            strict=settings.strict_threshold,
            subtracts=subtracts,
        )
        if self.format and isinstance(converted := self.format.converted, FloatNeuron):
            kept = {name: getattr(converted, name) for name in ("leak_bits", "least_threshold", "runs_on")}
            return replace(neuron, **kept)
        return neuron

    def trace_constants(self, shape: tuple[int, ...], only_gain: bool = False) -> FloatTraceNeuron:
        """Return the constants of each neuron, for currents of this shape."""
        settings, own = self.settings, self.equations()
        values = own.synapse, own.leak, self.drive(), own.threshold, self._value("threshold_baseline"), own.decay
        arrays = [_for_each(0 if value is None else value, shape) for value in (*values, own.gain, own.threshold)]
        shared = own.rest, own.floor, settings.strict_threshold, settings.reset, settings.tau_levels
        fields: list[Any] = [*arrays, *shared]
        neuron = FloatTraceNeuron(*fields)
        if settings.v_leak is not None:
            neuron = replace(neuron, resting=_for_each(self._resting(), shape))
        if self.format and isinstance(converted := self.format.converted, FloatTraceNeuron) and not only_gain:
            return neuron.with_usual(
                np.resize(converted.usual - converted.threshold, len(arrays[0])) + neuron.threshold
            )
        return neuron

    def working_constants(self) -> FloatNeuron:
        """Return the `constants`, in fixed point if the layer is quantized."""
        real = self.constants()
        return real.in_fixed_point(self.format.unit) if self.format else real

    def stock_neuron(self) -> StockNeuron | None:
        """Return its integer neuron, or None unless the layer is quantized and `is_plain`."""
        if self.format is None or self._has_traces:
            return None
        return _as_stock(self.constants(), self.format.unit, self.format.steps)

    def _integer(self, shape: tuple[int, ...]) -> Integer:
        assert self.format
        constants = self.trace_constants(shape)
        return constants.as_stock(self.format.unit, self.format.steps), constants.scales(self.format.unit)

    def _trace_gain(self, shape: tuple[int, ...]) -> Array:
        assert self.format
        return self.trace_constants(shape, only_gain=True).input_gain(self.format.unit).reshape(shape)

    def _remembered(self, method: Callable[["Neurons", tuple[int, ...]], _Value], shape: tuple[int, ...]) -> _Value:
        """Call a method again only if a constant has changed, as it costs as much as a small batch."""
        values = [tensor.tolist() for tensor in (*self.parameters(), *self.buffers())]
        last = self._results.get(method.__name__)
        if not last or last[0] is not self.format or last[1] != (self.settings, shape, values):
            last = self._results[method.__name__] = self.format, (self.settings, shape, values), method(self, shape)
        result: _Value = last[2]
        return result

    def _resting(self) -> Constant:
        return 0.0 if self.settings.v_leak is None else self._value("v_leak") - self.settings.v_reset

    def _differs(self, name: str, value: float) -> bool:
        return name in self._per_neuron or getattr(self.settings, name) != value

    def _value(self, name: str) -> Any:
        """Return a constant, kept within its range if it is a tensor."""
        value = getattr(self, name) if name in self._per_neuron else getattr(self.settings, name)
        if name == "threshold_baseline" and {name, "threshold"} & {*self._per_neuron}:
            threshold = torch.as_tensor(self._value("threshold"))
            return torch.where(value <= threshold, value, threshold)
        if name not in self._per_neuron or name == "v_leak":
            return value
        least = {"tau": 1, "tau_syn": 1, "threshold": self.settings.v_reset + _LEAST_DISTANCE}.get(name, 0)
        return straight_through(value, value.detach().clamp(least, 1 if name == "threshold_decay" else None))

    def _require_shape(self, shape: tuple[int, ...]) -> None:
        for name in self._per_neuron:
            own = getattr(self, name).shape
            if len(own) > len(shape) or any(a not in (1, b) for a, b in zip(own[::-1], shape[::-1], strict=False)):
                raise InputError(
                    f"the neurons have a {name} of shape {list(own)}, which does not fit currents of {list(shape)} "
                    "for a sample; for an image's channels, give [channels, 1, 1]"
                )


def _is_tensor(value: Any) -> bool:
    return isinstance(value, Tensor | np.ndarray | list | tuple | Mapping)


def _as_tensor(name: str, value: Any) -> Tensor:
    """Return a constant as a buffer or a parameter. A mapping is what `arguments` stored of one."""
    if name not in PER_NEURON:
        raise InputError(f"{name} takes one value for the layer; only {', '.join(PER_NEURON)} take a tensor")
    if isinstance(value, Mapping):
        value = torch.full(value["shape"], value["mean"], requires_grad=value["learned"])
    tensor = torch.as_tensor(value)
    if not tensor.numel():
        raise InputError(f"{name} is an empty tensor")
    if isinstance(tensor, nn.Parameter):
        return tensor
    if tensor.grad_fn is not None:
        raise InputError(f"{name} is computed from a parameter, which it would not follow; give a torch.nn.Parameter")
    return nn.Parameter(tensor) if tensor.requires_grad else tensor.float().clone()


def _for_each(value: Constant, shape: tuple[int, ...]) -> Array:
    return (
        np.broadcast_to(value.detach().cpu().double().numpy() if isinstance(value, Tensor) else value, shape)
        .astype(np.float64)
        .ravel()
    )
