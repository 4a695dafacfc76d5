"""The base classes of Spikeloom's modules, which can be rebuilt from their arguments and converted to integers."""

import inspect
from collections.abc import Callable
from typing import Any, ClassVar, get_args

import torch
from torch import Tensor, nn

from spikeloom.base.arrays import Array
from spikeloom.base.errors import InputError
from spikeloom.conversion.builder import Builder
from spikeloom.conversion.proxies import Proxy

KINDS: dict[str, type["Rebuildable"]] = {}
"""The classes that a stored run can name."""


class Rebuildable(nn.Module):
    """A module that keeps each argument of its constructor as an attribute of the same name, and of a JSON type."""

    kind: ClassVar[str]

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        is_ours = cls.__module__.startswith("spikeloom.")
        cls.kind = cls.__name__ if is_ours else f"{cls.__module__}.{cls.__qualname__}"
        KINDS[cls.kind] = cls

    def arguments(self) -> dict[str, Any]:
        """Return the arguments with which the constructor builds another like it."""
        return {name: getattr(self, name) for name in self._defaults()}

    def extra_repr(self) -> str:
        defaults = self._defaults()
        changed = {name: value for name, value in self.arguments().items() if value != defaults.get(name)}
        return ", ".join(f"{name}={value!r}" for name, value in changed.items())

    def _defaults(self) -> dict[str, Any]:
        _, *parameters = inspect.signature(type(self).__init__).parameters.values()
        return {p.name: p.default for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)}


class Layer(Rebuildable):
    """A module that has an integer form. Conversion does not look inside its `forward`, but calls its `wire`."""

    def wire(self, builder: Builder, *inputs: Any) -> Proxy:
        """Tell `builder` what `forward` does. It takes proxies for the arguments, and returns one for the result."""
        raise NotImplementedError


def as_array(tensor: Tensor) -> Array:
    return tensor.detach().to("cpu", torch.float32).numpy().copy()


def shared_array(tensor: Tensor) -> Array:
    """Return a CPU tensor as a contiguous array, which shares its memory where it can."""
    return tensor.detach().contiguous().numpy()


def is_compiled(tensor: Tensor) -> bool:
    """Return whether the kernels can take the tensor."""
    return tensor.device.type == "cpu" and tensor.dtype == torch.float32


def first_order(backward: Callable[..., Any]) -> Any:
    """Mark a backward pass that has no derivative. With `once_differentiable`, `grad` would just leave out its term."""

    def checked(context: Any, *gradients: Any) -> Any:
        if torch.is_grad_enabled():
            raise InputError(
                "the compiled layers have no second derivative, so create_graph=True is refused; "
                "for one, put the model and its input in float64, and do not quantize"
            )
        return backward(context, *gradients)

    return checked


def straight_through(smooth: Tensor, exact: Tensor | float) -> Tensor:
    """Return the value `exact`, with the gradient of `smooth`: a straight-through estimator."""
    return (smooth - smooth.detach()) + exact


def require_choice(name: str, value: str, choices: Any) -> None:
    """Raise `InputError` unless `value` is in the `Literal` type `choices`."""
    if value not in get_args(choices):
        raise InputError(f"{name} = {value!r}: choose {', '.join(get_args(choices))}")
