"""Reads a public function's parameters from its source file.

Importing the function would load NumPy or PyTorch, which would make `--help` take seconds.
"""

import ast
from functools import cache
from importlib.util import find_spec
from inspect import Parameter
from pathlib import Path

import spikeloom

_FLAG_TYPES = {"bool": bool, "int": int, "float": float}


def read_parameters(function: str) -> list[Parameter]:
    """Return its named parameters, each with its default and the type that its flag is parsed as."""
    arguments = _definitions(f"spikeloom.commands.{spikeloom._COMMANDS[function]}")[function].args
    required = [None] * (len(arguments.args) - len(arguments.defaults))
    defaults = [*required, *arguments.defaults, *arguments.kw_defaults]
    return [
        Parameter(
            argument.arg,
            Parameter.KEYWORD_ONLY,
            default=Parameter.empty if default is None else ast.literal_eval(default),
            annotation=_FLAG_TYPES.get(ast.unparse(argument.annotation or argument).removesuffix(" | None"), str),
        )
        for argument, default in zip([*arguments.args, *arguments.kwonlyargs], defaults, strict=True)
    ]


@cache
def _definitions(module: str) -> dict[str, ast.FunctionDef]:
    spec = find_spec(module)
    assert spec
    statements = ast.parse(Path(str(spec.origin)).read_bytes()).body
    return {node.name: node for node in statements if isinstance(node, ast.FunctionDef)}
