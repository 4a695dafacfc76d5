"""`deploy`."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from spikeloom.base.arrays import Array
from spikeloom.base.errors import CheckFailedError, InputError
from spikeloom.base.progress import log, progress
from spikeloom.conversion.ranges import Extent
from spikeloom.conversion.stages.spiking import Runner, SpikingStage
from spikeloom.loihi_runtime.fit import assess_fit, fit_table
from spikeloom.loihi_runtime.hardware import Board, Loihi
from spikeloom.loihi_runtime.limits import LIMITS, chosen_limits, named_limits
from spikeloom.reporting.tables import write_table
from spikeloom.runs import staging
from spikeloom.runs.folder import PathLike, Run
from spikeloom.runs.outputs import has_header
from spikeloom.runs.summary import summarise
from spikeloom.runs.summary_keys import Summary
from spikeloom.sim.availability import require_extension, require_lava
from spikeloom.sim.backends.lava import StockLava
from spikeloom.sim.executor import classify, covering, execute, native_runners, run_batch
from spikeloom.sim.verification import Comparison
from spikeloom.steps.converting import open_converted
from spikeloom.steps.simulation import range_problem

_MOST_IO_DELAY = 64
# Rounding changes a few spikes in a hundred. Far more means that something else is wrong.
_ALARMING_SHARE = 0.25


def deploy(
    run: PathLike,
    *,
    dry_run: bool = False,
    nodes: int | None = None,
    fallback: bool = False,
    limits: Mapping[str, int | str] | None = None,
    limit: Mapping[str, int | str] | Sequence[str] | str | None = None,
    trees: int | None = None,
    partition: str | None = None,
    board: str | None = None,
    host: str | None = None,
    host_binary: str | None = None,
    generation: str = "N3B3",
    io_delay: int = 0,
    lava_python: str | None = None,
) -> Summary:
    """Run the test nodes on Loihi 2, compare the spikes with the simulator's, and measure time and energy.

    Args:
        dry_run: Check the fit and run the chip's graph on the CPU instead.
        nodes: How many test nodes. Default: all, or 256 in a dry run.
        fallback: Hold thresholds in LIFReset, not GradedReluVec. This is not exact.
        limits: Chip limits to override for this call, as in `{"cores": 120}`. The report keeps the usual ones.
        limit: The same under the flag's name. It also takes the flag's text, as in `"cores=120"`.
        trees: The most trees on the chip at once. Default: half of those estimated to fit.
        partition: A SLURM partition; `board` names a SLURM board.
        host: An Ethernet host; `host_binary` is the path of its driver.
        generation: The chip's stepping.
        io_delay: Time steps that the chip's adapters add between input and output.
        lava_python: The interpreter that has Intel's extension.
    """
    target = Board(partition, board, host, host_binary, generation)
    chosen = chosen_limits({**(limits or {}), **named_limits(limit)})
    if not 0 <= io_delay <= _MOST_IO_DELAY or (trees is not None and trees < 1):
        raise InputError(f"--io-delay must be from 0 to {_MOST_IO_DELAY}, and --trees at least 1")
    opened = open_converted(run)
    if not dry_run:
        require_extension(lava_python)
    network = opened.network
    graph = opened.graph
    simulator = StockLava(fallback)
    test = opened.test_nodes(simulator.default_nodes(network) if dry_run and nodes is None else nodes)
    samples = len(covering(network, graph.whole, test)[0])
    fit = assess_fit(network, chosen, fallback)
    if fallback or chosen != LIMITS:
        opened.hold_result("fit", fit)
    else:
        opened.save_result("fit", fit)
    log.info("%s", fit_table(fit))
    if problem := _refusal(opened, fit, trees, classify(network, graph.whole, graph.split.test)[1]):
        raise CheckFailedError(problem, summarise(opened))

    emulated = native_runners(network, chip_rounding=True)
    rounding = _against_simulator(opened, opened.test_nodes(nodes), emulated, "Rounding")[0]
    result: dict[str, Any] = {"fallback": fallback, "rounding": rounding.to_json()}
    if dry_run:
        name = "dry_run_fallback" if fallback else "dry_run"
        require_lava(lava_python)
        with simulator.open(network, samples, lava_python) as runners:
            comparison, logits = _against_simulator(opened, test, runners, "The chip's graph on the CPU")
    else:
        name = "loihi"
        table_file = _chip_table_file(opened)
        chip = Loihi(target, trees or max(fit["trees_per_chip"] // 2, 1), fallback, io_delay)
        with chip.open(network, samples, lava_python) as runners:
            comparison, logits = _against_simulator(opened, test, runners, "Loihi 2")
        result["measured"] = chip.measurements(samples)

    found = comparison.to_json()
    result |= {"simulator": found, "nodes": len(test), "scores": opened.task.scores(graph, test, logits)}
    if not dry_run and opened.is_largest(name, result):
        ids = [graph.ids[node] for node in test]
        write_table(table_file, opened.task.table(graph, ids, opened.task.predictions(logits, graph.classes)))
    failure = comparison.problem if name == "dry_run" else None
    opened.save_result(name, result, is_failure=bool(failure))
    if failure:
        raise CheckFailedError(failure, summarise(opened))
    if not dry_run and found["mismatches"] > _ALARMING_SHARE * found["spikes"]:
        log.warning(
            "Warning: the chip's spikes differ more than rounding explains; try --io-delay 1 or 2, or --fallback"
        )
    return summarise(opened)


def _chip_table_file(run: Run) -> Path:
    """Checked before the run, as time on a chip is scarce."""
    path = run.path / staging.CHIP_PREDICTIONS
    if path.exists() and not has_header(run.task.header(run.graph))(path):
        raise InputError(f"{path}: Spikeloom did not write this file, so it will not replace it; move it away")
    if not os.access(run.path, os.W_OK):
        raise InputError(f"{run.path}: is read-only, so the chip's results could not be stored; deploy a copy")
    return path


def _refusal(run: Run, fit: Mapping[str, Any], trees: int | None, extents: Mapping[str, Extent]) -> str | None:
    if not fit["fits"]:
        return f"the network does not fit: {fit['problem']}"
    if trees and trees > fit["trees_per_chip"]:
        return f"--trees {trees:,} is more than the {fit['trees_per_chip']:,} that fit a chip"
    for stage, population in run.network.populations() if fit["fallback"] else ():
        peak, limit = extents[population.name].peak, stage.limit(population)
        if limit >= peak > limit * 256 // (256 + population.neuron.decay):
            return (
                f"{population.name} reaches {peak:,}. The fallback adds a current to the one before it, and the "
                f"sum could pass the limit {limit:,}; train with more --weight-decay"
            )
    return range_problem(run.network, extents)


def _against_simulator(
    run: Run, nodes: Array, runners: Mapping[SpikingStage, Runner], label: str
) -> tuple[Comparison, Array]:
    """The comparison, and the runners' real logits."""
    network = run.network
    source = run.graph.whole
    nodes, places = covering(network, source, nodes)
    comparison = Comparison(network, source.graph.ids)
    native = native_runners(network)
    logits = []
    with progress(label, len(nodes)) as bar:
        for batch in execute(network, source, nodes, runners):
            comparison.add(run_batch(network, source, native, batch.nodes), batch)
            logits.append(batch.logits)
            bar.advance(len(batch.nodes))
    return comparison, np.concatenate(logits)[places] * network.scale
