"""Runs a run's Lava graphs on new samples, and compares them with one call of `infer`.

Usage: python free_lava.py RUN SAMPLES.npy CALLS. Lava gets a process of its own, as a failing one can hang.
"""

import json
import sys
from itertools import pairwise

import numpy as np

import spikeloom


def simulated(graph, fed, cuts):
    """Yield each output's `[ticks, values]` after each `run` call."""
    from lava.magma.core.run_conditions import RunSteps
    from lava.magma.core.run_configs import Loihi2SimCfg
    from lava.proc.io import sink, source

    for name, values in fed.items():
        feeder = source.RingBuffer(data=values.T)
        feeder.s_out.connect(graph.inputs[name])
    recorders = {name: sink.RingBuffer(shape=port.shape, buffer=cuts[-1]) for name, port in graph.outputs.items()}
    for name, recorder in recorders.items():
        graph.outputs[name].connect(recorder.a_in)
    for first, last in pairwise(cuts):
        feeder.run(RunSteps(last - first), Loihi2SimCfg(select_tag="fixed_pt"))
        yield {name: recorder.data.get().T[first:last] for name, recorder in recorders.items()}
    feeder.stop()


def compare(path, samples, calls):
    run, (steps, batch) = spikeloom.load(path), samples.shape[:2]
    graph = spikeloom.lava_graph(path, copies=batch, free_running=True)
    flushed = np.concatenate([samples, np.zeros_like(samples[: graph.latency])])
    inner = np.random.default_rng(0).choice(np.arange(2, steps), calls - 2, replace=False)
    cuts = [0, 1, *sorted(inner.tolist()), len(flushed)]
    encoded = [graph.encode(flushed[first:last]) for first, last in pairwise(cuts)]
    fed = {name: np.concatenate([part[name] for part in encoded]) for name in graph.inputs}
    answers = [graph.decode(outputs) for outputs in simulated(graph, fed, cuts)]
    whole = run.infer(samples)
    joined = {layer: np.concatenate([answer.spikes[layer] for answer in answers]) for layer in whole.spikes}
    return {
        "spikes": {layer: int(spikes.sum()) for layer, spikes in whole.spikes.items()},
        "mismatches": sum(int((joined[layer] != spikes).sum()) for layer, spikes in whole.spikes.items()),
        "same_logits": bool((answers[-1].logits == whole.logits).all()),
    }


def encodes_a_cycle(path):
    """Return whether new samples enter the cyclic graph just as the run's own do."""
    graph = spikeloom.lava_graph(path, copies=2)
    run = spikeloom.load(path)
    samples = run.graph.whole.features[:, :2] / run.loader().arguments()["unit"]
    by_id, by_value = graph.encode(["0", "1"]), graph.encode(samples)
    return all(values.any() and (values == by_value[name]).all() for name, values in by_id.items())


if __name__ == "__main__":
    found = compare(sys.argv[1], np.load(sys.argv[2]), int(sys.argv[3]))
    print(json.dumps(found | {"encodes_a_cycle": encodes_a_cycle(sys.argv[1])}))
