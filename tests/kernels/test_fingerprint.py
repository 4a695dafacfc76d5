"""A kernel's cached machine code is not used once anything that went into it has changed."""

import dis
import importlib
import inspect
import os
import subprocess
import sys

import pytest
from numba.core.dispatcher import Dispatcher
from numba.extending import _Intrinsic

from spikeloom.kernels.fingerprint import imported_closure
from tests.conftest import ROOT

PARTS = {
    "__init__": "",
    "main": """
import parts.dotted
from parts import called
from parts.constants import (
    SIZE,
)
from parts.fields import Pair
from spikeloom.kernels.compiling import kernel

@kernel
def digits(pair):
    return called.digit(), SIZE, parts.dotted.same(1), pair.first

print(*digits(Pair(first=1, second=2)), sum(digits.stats.cache_misses.values()))
""",
    "called": "from spikeloom.kernels.compiling import routine\n\n@routine\ndef digit():\n    return 1\n",
    "constants": "from parts.deeper import BASE\n\nSIZE = BASE\n",
    "deeper": "BASE = 1\n",
    "dotted": """
from numba.extending import intrinsic

@intrinsic
def same(_, number):
    return number(number), lambda context, builder, signature, values: builder.mul(values[0], values[0].type(1))
""",
    "fields": "from typing import NamedTuple\n\nclass Pair(NamedTuple):\n    first: int\n    second: int\n",
    "unrelated": "OTHER = 1\n",
}
# The module, its change, and then the kernel's four results and the number of compilations.
UPGRADES = [
    ("unrelated", "1", "2", "1 1 1 1 0"),
    ("called", "return 1", "return 2", "2 1 1 1 1"),
    ("deeper", "1", "3", "2 3 1 1 1"),
    ("dotted", "type(1)", "type(4)", "2 3 4 1 1"),
    ("fields", "first: int\n    second", "second: int\n    first", "2 3 4 1 1"),
]


def test_a_change_to_a_routine_constant_intrinsic_or_type_compiles_the_kernel_again(tmp_path):
    (tmp_path / "parts").mkdir()
    for name, text in PARTS.items():
        (tmp_path / "parts" / f"{name}.py").write_text(text)
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "kernels")}

    def results():
        line = [sys.executable, "-B", "-c", "import parts.main"]
        return subprocess.check_output(line, cwd=tmp_path, env=environment, text=True).strip()

    assert results() == "1 1 1 1 1"
    for name, old, new, expected in UPGRADES:
        (tmp_path / "parts" / f"{name}.py").write_text(PARTS[name].replace(old, new))
        assert results() == expected, name


def modules_with_kernels():
    for folder in "conversion", "graphs", "kernels", "sim", "training":
        for path in sorted((ROOT / folder).rglob("*.py")):
            if "kernel\ndef " in path.read_text():
                yield ".".join(("spikeloom", *path.relative_to(ROOT).with_suffix("").parts))


def modules_reached(value, seen):
    """By following the names that a function's code uses, which is not how the key is made."""
    function = value.py_func if isinstance(value, Dispatcher) else value._defn if type(value) is _Intrinsic else value
    if not inspect.isfunction(function) or function in seen or not function.__module__.startswith("spikeloom."):
        return set()
    seen.add(function)
    codes = [function.__code__]
    for code in codes:
        codes += filter(inspect.iscode, code.co_consts)
    instructions = [instruction for code in codes for instruction in dis.get_instructions(code)]
    assert "IMPORT_NAME" not in {instruction.opname for instruction in instructions}, "the key misses a local import"
    names = {name for code in codes for name in code.co_names}
    used = [function.__globals__.get(name) for name in names]
    used += [vars(module).get(name) for module in filter(inspect.ismodule, used) for name in names]
    used += [cell.cell_contents for cell in function.__closure__ or ()]
    return {function.__module__}.union(*(modules_reached(each, seen) for each in used))


@pytest.mark.parametrize("name", list(modules_with_kernels()))
def test_the_key_of_each_kernel_covers_all_that_it_calls(name):
    kernels = [value for value in vars(importlib.import_module(name)).values() if isinstance(value, Dispatcher)]
    reached = set().union(*(modules_reached(kernel, set()) for kernel in kernels))
    assert name in reached
    assert reached <= set(imported_closure(name))


def test_the_key_of_streamnets_training_covers_its_neurons_and_their_constants():
    name = importlib.import_module("spikeloom.training.fused.history_kernel").__name__
    wanted = {"training.fused.neuron_kernel", "training.fused.neuron_step", "conversion.formats", "kernels.adaptation"}
    assert {f"spikeloom.{module}" for module in wanted} <= set(imported_closure(name))
