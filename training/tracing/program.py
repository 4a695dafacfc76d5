"""A model's `forward` as plain data: a list of calls to its layers and to a few operations.

Result 0 is the model's input, and result n that of the nth call. An argument is a constant, a list of arguments,
`{"result": n}` or `{"slice": [start, stop, step]}`.
"""

import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from torch import fx, nn

from spikeloom.base.errors import InputError
from spikeloom.training.layers.stock import is_leaf, rule_for
from spikeloom.training.tracing.modes import evaluating
from spikeloom.training.tracing.operations import OPERATIONS

Call = Mapping[str, Any]
"""A `layer`'s name in the model or an `operation`'s, with `arguments` and, for an operation, `keywords`."""

_WHAT_CONVERTS = (
    "a model may use the layers of spikeloom.nn, Dropout and Identity, and between them +, torch.cat "
    "and a cut such as [:, :, :1]"
)


class Program(NamedTuple):
    """The calls of a traced `forward`, and the number of the result that it returns."""

    calls: Sequence[Call]
    output: int

    @property
    def layer_names(self) -> list[str]:
        return list(dict.fromkeys(call["layer"] for call in self.calls if "layer" in call))

    def run(self, inputs: Any, make: Callable[[Call, Sequence[Any], dict[str, Any]], Any]) -> Any:
        """Run the calls in order. `make(call, arguments, keywords)` computes each result."""
        results = [inputs]
        for call in self.calls:
            arguments = _resolved(call["arguments"], results)
            keywords = {name: _resolved(value, results) for name, value in call.get("keywords", {}).items()}
            results.append(make(call, arguments, keywords))
        return results[self.output]


def trace(model: nn.Module) -> Program:
    """Trace the model in evaluation mode. Whatever cannot be converted is refused by name."""
    if not isinstance(model, nn.Module) or is_leaf(model):
        raise InputError(f"the model is a {type(model).__name__}; give a torch.nn.Module that holds your layers")
    try:
        with evaluating(model):
            graph = _LayerTracer().trace(model)
    except Exception as error:  # it runs the user's code on proxies, which can fail in any way
        raise InputError(f"the forward of {type(model).__name__} cannot be traced: {error}") from error
    (output,) = graph.find_nodes(op="output")[0].args
    if not isinstance(output, fx.Node):
        raise InputError(f"the forward of {type(model).__name__} must return one tensor, its logits")
    first_input = next(iter(graph.nodes))
    numbers = {first_input: 0}
    calls = []
    for node in _leading_to(output, graph):
        if node is not first_input:
            calls.append(_call(model, node, numbers))
            numbers[node] = len(calls)
    return Program(calls, numbers[output])


def require_no_hooks(model: nn.Module) -> None:
    """Refuse a model with forward hooks. A hook can change what a module computes, and tracing does not see it."""
    for path, module in model.named_modules() if isinstance(model, nn.Module) else ():
        if module._forward_hooks or module._forward_pre_hooks:
            raise InputError(
                f"{python_name(path)} has a forward hook, which cannot be converted; remove it, "
                "or after pruning call prune.remove"
            )


def python_name(path: str) -> str:
    """Spell a submodule's path as its user would: `blocks.0.conv` is `model.blocks[0].conv`."""
    return re.sub(r"\.(\d+)\b", r"[\1]", f"model.{path}".removesuffix("."))


class _LayerTracer(fx.Tracer):
    def is_leaf_module(self, m: nn.Module, module_qualified_name: str) -> bool:
        return is_leaf(m)


def _leading_to(output: fx.Node, graph: fx.Graph) -> list[fx.Node]:
    """Return the nodes that the output depends on, with all layer calls and in-place operations."""
    needed = {output}
    for node in reversed(graph.nodes):
        name = getattr(node.target, "__name__", str(node.target))
        is_in_place = name.endswith("_") or node.kwargs.get("inplace") or "out" in node.kwargs
        if node in needed or is_in_place or node.op == "call_module":
            needed |= {node, *node.all_input_nodes}
    return [node for node in graph.nodes if node in needed]


def _call(model: nn.Module, node: fx.Node, numbers: Mapping[fx.Node, int]) -> Call:
    if node.op == "call_module":
        return _layer_call(model, node, numbers)
    if node.op == "placeholder":
        raise InputError(f"the model's forward takes {node.target}, but a loader gives it only one argument")
    if node.op == "get_attr":
        raise InputError(f"{python_name(str(node.target))} is a tensor outside any layer; {_WHAT_CONVERTS}")
    for name, operation in OPERATIONS.items():
        if node.target in operation.spellings:
            keywords = {keyword: _recorded(value, numbers) for keyword, value in node.kwargs.items()}
            return {"operation": name, "arguments": _recorded(node.args, numbers), "keywords": keywords}
    enclosing = list(node.meta.get("nn_module_stack", {}).values())
    place = python_name(enclosing[-1][0] if enclosing else "")
    name = getattr(node.target, "__name__", str(node.target))
    raise InputError(f"{place} uses {name}, which cannot be converted; {_WHAT_CONVERTS}")


def _layer_call(model: nn.Module, node: fx.Node, numbers: Mapping[fx.Node, int]) -> Call:
    path = str(node.target)
    layer = model.get_submodule(path)
    if rule_for(layer) is None:
        raise InputError(
            f"{python_name(path)} is a {type(layer).__name__}, which cannot be converted; {_WHAT_CONVERTS}"
        )
    try:
        arguments = inspect.signature(layer.forward).bind(*node.args, **node.kwargs).args
    except TypeError as error:
        raise InputError(f"{python_name(path)} ({type(layer).__name__}) is called wrongly: {error}") from error
    return {"layer": path, "arguments": _recorded(arguments, numbers)}


def _recorded(argument: Any, numbers: Mapping[fx.Node, int]) -> Any:
    if isinstance(argument, fx.Node):
        return {"result": numbers[argument]}
    if isinstance(argument, slice):
        return {"slice": _recorded((argument.start, argument.stop, argument.step), numbers)}
    if isinstance(argument, tuple | list):
        return [_recorded(item, numbers) for item in argument]
    if argument is None or isinstance(argument, int | float | str):
        return argument
    raise InputError(f"the model's forward uses {argument!r}, which cannot be converted; {_WHAT_CONVERTS}")


def _resolved(argument: Any, results: Sequence[Any]) -> Any:
    if isinstance(argument, tuple | list):
        return tuple(_resolved(item, results) for item in argument)
    if not isinstance(argument, dict):
        return argument
    if "slice" in argument:
        return slice(*_resolved(argument["slice"], results))
    return results[argument["result"]]
