"""The `deploy` command, which runs a network on Loihi 2, or the chip's graph on the CPU."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from spikeloom.base.arrays import Array
from spikeloom.base.errors import CheckFailedError, InputError
from spikeloom.base.progress import log, progress
from spikeloom.base.units import plural
from spikeloom.commands.converting import open_converted
from spikeloom.commands.simulation import range_problem
from spikeloom.conversion.ranges import Extent
from spikeloom.conversion.stages.spiking import SpikingStage
from spikeloom.conversion.stages.stage import Runner
from spikeloom.conversion.wiring.limits import LIMITS, chosen_limits, named_limits, values_of
from spikeloom.loihi_runtime.board import Board
from spikeloom.loihi_runtime.deadline import TimeLimits
from spikeloom.loihi_runtime.fit import assess_fit, fit_table
from spikeloom.loihi_runtime.hardware import Chip
from spikeloom.loihi_runtime.jobs import ChipRunner, JobPlan, LayerRunner, Terms, per_node
from spikeloom.loihi_runtime.published import FASTEST_TICK_SECONDS, MIDDLE_TICK_SECONDS, SLOWEST_TICK_SECONDS
from spikeloom.runs import staging
from spikeloom.runs.folder import PathLike, Run
from spikeloom.runs.measurements import deploying, new_log_file, save_measurement
from spikeloom.runs.summary import summarise
from spikeloom.runs.summary_keys import Summary
from spikeloom.sim.availability import require_lava
from spikeloom.sim.backends.lava import StockLava
from spikeloom.sim.executor import classify, covering, execute, native_runners, run_batch
from spikeloom.sim.supervisor import keeping_lava
from spikeloom.sim.verification import Comparison

_FAILED_CHECK = "verify-loihi"
_DOCTOR = "`spikeloom doctor --chip` finds the assumption that does not hold"
_DOUBTED = "public sources do not settle these assumptions of this network; `spikeloom doctor --chip` probes them:"


def deploy(
    run: PathLike,
    *,
    dry_run: bool = False,
    nodes: int | None = None,
    limit: Mapping[str, int | str] | Sequence[str] | str | None = None,
    trees: int | None = None,
    partition: str | None = None,
    board: str | None = None,
    host: str | None = None,
    host_binary: str | None = None,
    generation: str | None = None,
    time_limit: float | None = None,
    wait_limit: float | None = None,
    overwrite: bool = False,
    lava_python: str | None = None,
) -> Summary:
    """Run the test nodes on Loihi 2, compare the spikes with the simulator's, and measure time and energy.

    It runs as short jobs. If it is cut off, the same call goes on after the last one that ended.

    Args:
        dry_run: Check the fit and run the chip's graph on the CPU instead.
        nodes: How many test nodes. Default: all, or 256 in a dry run.
        limit: Other chip limits for this call, as `{"cores": 60}` or `"cores=60"`. The report keeps the usual ones.
        trees: The most trees on the chip at once. Default: half of those estimated to fit.
        partition: A SLURM partition; `board` names a SLURM board.
        host: An Ethernet host; `host_binary` is the path of its driver.
        generation: The chip's stepping. Default: the variable LOIHI_GEN, or N3B3.
        time_limit: The seconds on the board after which a job is ended. Default: 120, if a tree can run in that.
        wait_limit: The same for compiling and waiting in SLURM's queue. Default: ten times `time_limit`.
        overwrite: Replace the run's measurement on a chip, even one on more nodes. Otherwise both are kept.
        lava_python: The interpreter that has Intel's extension.
    """
    target = Board(partition, board, host, host_binary, generation)
    chosen = chosen_limits(named_limits(limit))
    if trees is not None and trees < 1:
        raise InputError("--trees must be at least 1")
    seconds = TimeLimits(time_limit, wait_limit)
    opened = open_converted(run)
    if opened.network.chip_refusal:
        raise InputError(f"{opened.path}: cannot be deployed: {opened.network.chip_refusal}")
    jobs_folder = staging.result_file(opened.path, "loihi").parent
    chip = None if dry_run else Chip(target, lava_python, seconds, jobs_folder, new_log_file(opened))
    if dry_run and (target != Board() or wait_limit or overwrite):
        log.warning("Warning: a dry run uses no board, so naming one, --wait-limit and --overwrite have no effect")
    network = opened.network
    graph = opened.data
    fit = assess_fit(network, chosen)
    if chosen != LIMITS:
        opened.hold_result("fit", fit)
    else:
        opened.save_result("fit", fit)
    log.info("%s", fit_table(fit))
    if problem := _refusal(opened, fit, trees, classify(network, graph.whole, graph.split.test)[1]):
        raise CheckFailedError(problem, summarise(opened))
    if fit["doubts"]:
        listed = "".join(f"\n  {name}: {assumption}" for name, assumption in fit["doubts"].items())
        log.warning("Warning: %s%s", _DOUBTED, listed)

    test = opened.test_nodes(nodes)
    terms = Terms(trees or max(fit["trees_per_chip"] // 2, 1), time_limit, values_of(chosen))
    plans = [JobPlan(stage, len(covering(network, graph.whole, test)[0]), terms) for stage in network.spiking_stages]
    result = {"plan": _announce(plans, f"{len(test):,} {plural(graph.noun)}")}
    if chip:
        with deploying(opened):
            failure = _run_on_chip(opened, chip, plans, test, result, overwrite)
    else:
        failure = _run_on_cpu(opened, nodes, lava_python, result)
    if failure:
        raise CheckFailedError(failure, summarise(opened))
    return summarise(opened)


def _announce(plans: list[JobPlan], examples: str) -> dict[str, Any]:
    """Log and return the estimated jobs and seconds: their range, and their values in its middle."""
    fast, middle, slow = (
        [seconds for plan in plans for seconds in plan.estimate(tick)]
        for tick in (FASTEST_TICK_SECONDS, MIDDLE_TICK_SECONDS, SLOWEST_TICK_SECONDS)
    )
    jobs = f"{len(fast):,}" if len(fast) == len(slow) else f"{len(fast):,} to {len(slow):,}"
    longest = max(plan.time_limit for plan in plans)
    log.info(
        "%s",
        f"On a chip, {examples} take {sum(fast) / 60:,.1f} to {sum(slow) / 60:,.1f} minutes in {jobs} jobs of "
        f"at most {longest:g} s, without compiling and queueing (estimated)",
    )
    ranges = {"jobs_range": [len(fast), len(slow)], "seconds_range": [sum(fast), sum(slow)]}
    return {"jobs": len(middle), "seconds": sum(middle), **ranges}


@keeping_lava()
def _run_on_cpu(run: Run, nodes: int | None, python: str | None, result: dict[str, Any]) -> str | None:
    """Run the chip's graph in Lava's simulator, and store the completed `result`. Return what failed."""
    require_lava(python)
    simulator = StockLava()
    test = run.test_nodes(simulator.default_nodes(run.network) if nodes is None else nodes)
    samples = len(covering(run.network, run.data.whole, test)[0])
    with simulator.open(run.network, samples, python) as runners:
        comparison, logits = _against_simulator(run, test, runners, "The chip's graph on the CPU")
    result |= {"simulator": comparison.to_json(), "nodes": len(test), "scores": run.task.scores(run.data, test, logits)}
    run.save_result("dry_run", result, is_failure=bool(comparison.problem))
    return comparison.problem


def _run_on_chip(
    run: Run, chip: Chip, plans: list[JobPlan], test: Array, result: dict[str, Any], overwrite: bool
) -> str | None:
    """Check every layer, run the test nodes on the chip, and store the completed `result`. Return what failed."""
    graph = run.data
    result["board"] = chip.variables
    advice = f"{_DOCTOR}. Lava's log is {chip.log_file}"
    if all(plan.checks for plan in plans):
        checkers = {plan.stage: LayerRunner(chip, plan) for plan in plans}
        layers = _against_simulator(run, test[: plans[0].checked], checkers, "Every layer on Loihi 2")[0]
        result["layers"] = layers.to_json()
        if layers.problem or run.result(_FAILED_CHECK):  # the report shows it until one passes
            run.save_result(_FAILED_CHECK, result["layers"], is_failure=True)
        if layers.problem:  # no more of the chip's time is spent
            chip.forget_jobs()
            return f"on the chip, {layers.problem}; {advice}"
    runners = {plan.stage: ChipRunner(chip, plan) for plan in plans}
    comparison, logits = _against_simulator(run, test, runners, "Loihi 2")
    result |= {"simulator": comparison.to_json(), "nodes": len(test), "scores": run.task.scores(graph, test, logits)}
    result["measured"] = per_node(runner.host_fed for runner in runners.values())
    result["measured_held"] = per_node(runner.held for runner in runners.values())
    failure = f"on the chip, {comparison.problem}; {advice}" if comparison.problem else None
    table = run.task.table(graph, [graph.ids[node] for node in test], run.task.predictions(logits, graph.classes))
    save_measurement(run, result, table, bool(failure), overwrite)
    chip.forget_jobs()
    return failure


def _refusal(run: Run, fit: Mapping[str, Any], trees: int | None, extents: Mapping[str, Extent]) -> str | None:
    if not fit["fits"]:
        return f"the network does not fit: {fit['problem']}"
    if trees and trees > fit["trees_per_chip"]:
        return f"--trees {trees:,} is more than the {fit['trees_per_chip']:,} that fit a chip"
    return range_problem(run.network, extents)


def _against_simulator(
    run: Run, nodes: Array, runners: Mapping[SpikingStage, Runner], label: str
) -> tuple[Comparison, Array]:
    """Compare the runners with the native engine. Return the comparison, and the runners' real logits."""
    network = run.network
    source = run.data.whole
    nodes, places = covering(network, source, nodes)
    comparison = Comparison(network, source.ids)
    native = native_runners(network)
    logits = []
    with progress(label, len(nodes)) as bar:
        for batch in execute(network, source, nodes, runners):
            comparison.add(run_batch(network, source, native, batch.nodes), batch)
            logits.append(batch.logits)
            bar.advance(len(batch.nodes))
    return comparison, np.concatenate(logits)[places] * network.scale
