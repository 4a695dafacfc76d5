"""Exported C: its spikes on four processors, its size on a Cortex-M4, and its speed beside other engines.

    python benchmarks/c_export.py processors RUN...
    python benchmarks/c_export.py stream RUN wikipedia.csv
    python benchmarks/c_export.py sequence RUN spoken-digits.npz

`processors` needs `pip install ziglang`, and Debian's qemu-user, qemu-system-arm and gcc-arm-none-eabi. `sequence`
takes a run of examples/recurrent_network.py, and needs `pip install onnx onnxruntime`. All timings use one core.
"""

import argparse
import io
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import spikeloom
from spikeloom.runs.folder import Run

_NATIVE = "cc -O3 -march=native"
_CORTEX = "arm-none-eabi-gcc -mcpu=cortex-m4 -mthumb -O2 -ffreestanding -nostdlib -T cortex-m4/link.ld"
_BOARD = "qemu-system-arm -M mps2-an386 -display none -serial none -monitor none -nic none -semihosting -kernel a.out"
_ROUNDS = 7

# Each timer includes the example program, for its parsing, and prints the best of several rounds' seconds.
_TIMER = """
#define main example_main
#include "main.c"
#undef main
#include <time.h>
int main(void) {
    double logits[SL_OUTPUTS], best = 1e9, total = 0;
    size_t count = 0;
    %s
    for (int round = 0; round < 7; round++) {
        %s
        clock_t started = clock();
        %s
        double seconds = (double)(clock() - started) / CLOCKS_PER_SEC;
        best = seconds < best ? seconds : best;
    }
    printf("%%g %%g", best, total);
}
"""
_STREAM_TIMER = _TIMER % (
    "static sl_event events[2000000]; static sl_stream stream;"
    "while (read_line(&line, SEPARATOR)) if (!read_header()) count += !read_event(&events[count]);",
    "memset(&stream, 0, sizeof stream);",
    "for (size_t n = 0; n < count; n++)"
    " sl_score(&stream, &network, &events[n], logits), sl_observe(&stream, &events[n]), total += logits[0];",
)
_SEQUENCE_TIMER = _TIMER % (
    "static int8_t steps[100000][VALUES]; while (read_line(&line, ',')) count += !read_step(steps[count]);",
    "",
    "for (size_t n = 0; n < count; n += SL_STEPS) { sl_reset(&network);"
    " for (size_t step = 0; step < SL_STEPS; step++) sl_step(&network, steps[n + step]);"
    " sl_logits(&network, logits), total += logits[0]; }",
)


def shell(command: str, folder: Path, text: str = "") -> str:
    done = subprocess.run(command, shell=True, cwd=folder, input=text, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{command}: {done.stdout}{done.stderr}")
    return done.stdout + done.stderr


def library(folder: Path) -> str:
    return " ".join(path.name for path in folder.glob("*.c") if path.name != "main.c")


def processors(run: Path, folder: Path) -> None:
    is_stream = Run(run).data.kind == "events"
    print(
        run.name,
        spikeloom.export(run, folder, test_samples=4_000 if is_stream else 100, nodes=300 if is_stream else None)[
            "export"
        ],
    )
    print("  x86-64:", shell(f"{_NATIVE} *.c && ./a.out --self-test", folder).strip())
    for name in "aarch64", "riscv32":
        built = f"{sys.executable} -m ziglang cc -target {name}-linux-musl -O2 *.c -o a.out"
        print(f"  {name}:", shell(f"{built} && qemu-{name} a.out --self-test", folder).splitlines()[-1])
    print(
        "  Cortex-M4:",
        shell(f"{_CORTEX} cortex-m4/start.c {library(folder)} -lgcc && {_BOARD}", folder).splitlines()[-1],
    )


def stream(run: Path, folder: Path, data: Path) -> None:
    spikeloom.export(run, folder)
    answers = io.StringIO()
    spikeloom.stream(run, data, answers, history="none")
    expected = pd.read_csv(io.StringIO(answers.getvalue()))
    shell(f"{_NATIVE} *.c", folder)
    started = time.perf_counter()
    found = pd.read_csv(io.StringIO(shell(f"./a.out < {data.resolve()}", folder)))
    print(f"The whole example program: {len(found) / (time.perf_counter() - started):,.0f} events a second")
    gap = (found.score - expected.score).abs().max()
    print(f"{len(found):,} of {len(expected):,} events; scores differ by at most {gap:.1g}")
    ends = expected.source.to_numpy(), expected.target.to_numpy(), expected.time.to_numpy()
    streams = [spikeloom.open_stream(run, history="none") for _ in range(3)]
    python = fastest(lambda: streams.pop().process(*ends), 3)
    print(f"Python, in one call: {len(found) / python:,.0f} events a second")
    for compiler in _NATIVE, "cc -O2":
        seconds = timed(folder, compiler, _STREAM_TIMER, data.read_text())
        print(f"{compiler}: {len(found) / seconds:,.0f} events a second, {python / seconds:.1f} times Python")


def sequence(run: Path, folder: Path, data: Path) -> None:
    import torch

    torch.set_num_threads(1)
    file = np.load(data)
    samples = (file["x"] / file["x"].max())[:, file["is_test"]].astype(np.float32)
    steps, count, channels = samples.shape
    print(spikeloom.export(run, folder, test_samples=1)["export"])
    print(shell(f"{_CORTEX} -c network.c && arm-none-eabi-size network.o", folder))
    shell(f"{_CORTEX} cortex-m4/start.c {library(folder)} -lgcc", folder)
    print("With the self-test:", shell("arm-none-eabi-size a.out", folder))
    trace = shell(f"{_BOARD} -singlestep -d exec,nochain 2>&1 | grep -cE ' (sl_step|sl_reset|fire.*|send.*)$'", folder)
    print(f"Cortex-M4: {int(trace):,} instructions for the first sample's {steps} steps")
    text = pd.DataFrame(samples.swapaxes(0, 1).reshape(-1, channels)).to_csv(index=False, header=False)
    seconds = {compiler: timed(folder, compiler, _SEQUENCE_TIMER, text) / count for compiler in (_NATIVE, "cc -O2")}
    model, network = spikeloom.load(run).model.eval(), Run(run).network
    singles = [samples[:, [number]] for number in range(count)]
    with torch.inference_mode():
        seconds["PyTorch"] = fastest(lambda: [model(torch.from_numpy(one)) for one in singles]) / count
    sizes = steps, channels, network.chain.neurons.populations[0].channels, len(network.chain.readout.bias)
    for is_recurrent in True, False:
        session = dense_int8(*sizes, is_recurrent)
        inputs = [{"x": np.rint(one[:, 0] * 255).astype(np.uint8)} for one in singles]
        name = f"ONNX Runtime, {'recurrent' if is_recurrent else 'with no recurrence'}"
        seconds[name] = fastest(lambda: [session.run(None, one) for one in inputs]) / count  # noqa: B023
    for name, own in seconds.items():
        print(f"{name}: {1e6 * own:,.1f} µs a sample, {own / seconds[_NATIVE]:.1f} times the fastest C")


def dense_int8(steps: int, channels: int, width: int, outputs: int, is_recurrent: bool) -> Any:
    """Build a ReLU layer and a readout with random int8 weights. Recurrent steps are unrolled."""
    import onnxruntime
    from onnx import TensorProto, helper, numpy_helper

    random = np.random.default_rng(0)
    shapes = {"first": (channels, width), "own": (width, width), "last": (width, outputs)}
    values = {name: random.integers(-127, 128, shape).astype(np.int8) for name, shape in shapes.items()}
    values |= {
        "scale": np.float32(0.01),
        "zero": np.uint8(0),
        "signed": np.int8(0),
        "rest": np.zeros((1, width), np.uint8),
    }

    def product(x: str, weights: str, y: str) -> Any:  # with a zero point of 0, its saturation is a ReLU
        return helper.make_node("QLinearMatMul", [x, "scale", "zero", weights, "scale", "signed", "scale", "zero"], [y])

    nodes = [product("x", "first", "h")]
    if is_recurrent:  # one product for each step, of the input and the last state together
        values["both"] = np.r_[values["first"], values["own"]]
        nodes = [helper.make_node("Split", ["x"], [f"x{step}" for step in range(steps)], axis=0)]
        for step in range(steps):
            nodes.append(
                helper.make_node("Concat", [f"x{step}", f"h{step - 1}" if step else "rest"], [f"j{step}"], axis=1)
            )
            nodes.append(product(f"j{step}", "both", f"h{step}"))
        nodes.append(helper.make_node("Concat", [f"h{step}" for step in range(steps)], ["h"], axis=0))
    nodes += [
        helper.make_node("MatMulInteger", ["h", "last"], ["each"]),
        helper.make_node("ReduceSum", ["each", "axis"], ["y"]),
    ]
    used = {name for node in nodes for name in node.input}
    graph = helper.make_graph(
        nodes,
        "dense",
        [helper.make_tensor_value_info("x", TensorProto.UINT8, [steps, channels])],
        [helper.make_tensor_value_info("y", TensorProto.INT32, [1, outputs])],
        [
            numpy_helper.from_array(np.asarray(own), name)
            for name, own in (values | {"axis": [0]}).items()
            if name in used
        ],
    )
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8)
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def timed(folder: Path, compiler: str, timer: str, text: str) -> float:
    (folder / "timer.txt").write_text(timer)
    return float(shell(f"{compiler} {library(folder)} -xc timer.txt && ./a.out", folder, text).split()[-2])


def fastest(work: Callable[[], Any], rounds: int = _ROUNDS) -> float:
    seconds = []
    for _ in range(rounds):
        started = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - started)
    return min(seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=["processors", "stream", "sequence"])
    parser.add_argument("paths", nargs="+", type=Path)
    arguments = parser.parse_args()
    for run in arguments.paths if arguments.what == "processors" else arguments.paths[:1]:
        with tempfile.TemporaryDirectory() as folder:
            if arguments.what == "processors":
                processors(run, Path(folder))
            else:
                (stream if arguments.what == "stream" else sequence)(run, Path(folder), arguments.paths[1])


if __name__ == "__main__":
    main()
