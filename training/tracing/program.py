"""A model's `forward` as plain data: a list of calls to its layers and to a few operations.

Result 0 is the model's input, and result n that of the nth call. An argument is a constant, a list of arguments,
`{"result": n}` or `{"slice": [start, stop, step]}`.
"""

import inspect
import itertools
import operator
import re
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from torch import fx, nn

from spikeloom.base.errors import InputError
from spikeloom.training.layers.stock import is_leaf, rule_for
from spikeloom.training.tracing.modes import evaluating
from spikeloom.training.tracing.operations import OPERATIONS
from spikeloom.training.tracing.refusals import (
    ALL_STEPS,
    BRANCH,
    READOUTS,
    WHAT_CONVERTS,
    Line,
    layer_refusal,
    library_refusal,
    located,
    operation_refusal,
    users_line,
)

Call = Mapping[str, Any]
"""A `layer`'s name in the model or an `operation`'s, with `arguments` and, for an operation, `keywords`."""


class Program(NamedTuple):
    """The calls of a traced `forward`, the number of the result that it returns, and each call's source line."""

    calls: Sequence[Call]
    output: int
    lines: Sequence[Line | None] = ()

    @property
    def layer_names(self) -> list[str]:
        return list(dict.fromkeys(call["layer"] for call in self.calls if "layer" in call))

    def run(self, inputs: Any, make: Callable[[Call, Sequence[Any], dict[str, Any]], Any]) -> Any:
        """Run the calls in order. `make(call, arguments, keywords)` computes each result."""
        results = [inputs]
        for call, line in itertools.zip_longest(self.calls, self.lines):
            arguments = _resolved(call["arguments"], results)
            keywords = {name: _resolved(value, results) for name, value in call.get("keywords", {}).items()}
            with _at(line):
                results.append(make(call, arguments, keywords))
        return results[self.output]


def trace(model: nn.Module) -> Program:
    """Trace the model in evaluation mode. Whatever cannot be converted is refused by name and line."""
    if not isinstance(model, nn.Module) or is_leaf(model):
        raise InputError(f"the model is a {type(model).__name__}; give a torch.nn.Module that holds your layers")
    try:
        with evaluating(model):
            graph = _LayerTracer().trace(model)
    except Exception as error:  # it runs the user's code on proxies, which can fail in any way
        line = users_line(reversed([*traceback.walk_tb(error.__traceback__)]))
        raise InputError(located(_why_untraceable(model, error, line), line)) from error
    (output,) = graph.find_nodes(op="output")[0].args
    if not isinstance(output, fx.Node):
        raise InputError(f"the forward of {type(model).__name__} must return one tensor, its logits")
    first_input = next(iter(graph.nodes))
    numbers = {first_input: 0}
    calls, lines = [], []
    for node in _leading_to(output, graph):
        if node is not first_input:
            lines.append(node.meta["line"])
            with _at(lines[-1]):
                calls.append(_call(model, node, numbers))
            numbers[node] = len(calls)
    return Program(calls, numbers[output], lines)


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

    def call_module(self, m: nn.Module, forward: Any, args: Any, kwargs: Any) -> Any:
        name = python_name(self.path_of_module(m))
        if refusal := library_refusal(name, m):
            raise InputError(refusal)
        if is_leaf(m) and rule_for(m) is None:
            raise InputError(layer_refusal(name, m))
        return super().call_module(m, forward, args, kwargs)

    def create_node(self, *arguments: Any, **keywords: Any) -> fx.Node:
        node = super().create_node(*arguments, **keywords)
        inside = itertools.takewhile(lambda own: own[0].f_code is not trace.__code__, traceback.walk_stack(None))
        node.meta["line"] = users_line(inside)
        if _picks_steps(node):
            raise fx.proxy.TraceError(f"it picks out time steps, as a loop over them does; {ALL_STEPS}; {READOUTS}")
        return node

    def to_bool(self, obj: fx.Proxy) -> bool:
        raise fx.proxy.TraceError(BRANCH)


@contextmanager
def _at(line: Line | None) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        if line is None:
            raise
        raise InputError(located(error, line)) from error


def _picks_steps(node: fx.Node) -> bool:
    """Return whether it indexes the first axis of the input, of its features, or of a layer's only result."""
    if node.target is not operator.getitem or not isinstance(source := node.args[0], fx.Node):
        return False
    index = node.args[1][0] if isinstance(node.args[1], tuple) and node.args[1] else node.args[1]
    is_layers = source.op == "call_module" and len(source.args) + len(source.kwargs) == 1
    is_sequence = source.op == "placeholder" or source.args[1:] == ("features",) or is_layers
    return is_sequence and isinstance(index, int | slice) and index != slice(None)


def _why_untraceable(model: nn.Module, error: Exception, line: Line | None) -> str:
    if isinstance(error, InputError):
        return str(error)
    is_loop = line and line.is_loop and re.search("Proxy|'len'", str(error))  # as from iter, range and len
    reason = f"it loops over a tensor, as over the time steps; {ALL_STEPS}" if is_loop else error
    foreign = (library_refusal(python_name(path), layer) for path, layer in model.named_modules() if path)
    also = next((f". Also, {refusal}" for refusal in foreign if refusal), "")
    return f"the forward of {type(model).__name__} cannot be traced: {reason}{also}"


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
        raise InputError(f"{python_name(str(node.target))} is a tensor outside any layer; {WHAT_CONVERTS}")
    for name, operation in OPERATIONS.items():
        if node.target in operation.spellings:
            keywords = {keyword: _recorded(value, numbers) for keyword, value in node.kwargs.items()}
            return {"operation": name, "arguments": _recorded(node.args, numbers), "keywords": keywords}
    enclosing = list(node.meta.get("nn_module_stack", {}).values())
    place = python_name(enclosing[-1][0] if enclosing else "")
    name = getattr(node.target, "__name__", str(node.target))
    raise InputError(operation_refusal(place, name))


def _layer_call(model: nn.Module, node: fx.Node, numbers: Mapping[fx.Node, int]) -> Call:
    path = str(node.target)
    layer = model.get_submodule(path)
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
    raise InputError(f"the model's forward uses {argument!r}, which cannot be converted; {WHAT_CONVERTS}")


def _resolved(argument: Any, results: Sequence[Any]) -> Any:
    if isinstance(argument, tuple | list):
        return tuple(_resolved(item, results) for item in argument)
    if not isinstance(argument, dict):
        return argument
    if "slice" in argument:
        return slice(*_resolved(argument["slice"], results))
    return results[argument["result"]]
