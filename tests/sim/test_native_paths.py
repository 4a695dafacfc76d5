"""`verify` fails on a fault in any path that `simulate`, `predict` or a live stream takes."""

import shutil
import threading

import numpy as np
import pytest

import spikeloom
from spikeloom.graphs.events.histories import Histories
from spikeloom.sim import executor, native
from spikeloom.sim.history_engine import HistoryEngine
from tests.streams.events import EARLIER, LINKS
from tests.tables import command


@pytest.fixture(scope="module")
def trained_links(tmp_path_factory):
    out = tmp_path_factory.mktemp("links") / "run"
    spikeloom.train(EARLIER, out, **LINKS)
    return out


@pytest.fixture
def links(trained_links, tmp_path):
    return shutil.copytree(trained_links, tmp_path / "links")


def spoil(monkeypatch, owner, name, fault):
    """`fault` gets the result and then the arguments of each call, and changes them in place."""
    original = getattr(owner, name)

    def faulty(*arguments):
        result = original(*arguments)
        fault(result, *arguments)
        return result

    monkeypatch.setattr(owner, name, faulty)


def failure(run):
    result = command("verify", run, "--backend", "native")
    assert result.status == 1
    return " ".join(result.err.split())


def test_sound_paths_pass(run, links):
    for path in run, links:
        check = spikeloom.verify(path, backend="native")["verify"]["native"]
        assert (check["mismatches"], check["changed_logits"]) == (0, 0)
        assert check["spikes"] > 1_000


def test_a_step_that_is_skipped_wrongly(run, monkeypatch):
    run_trees = native.NativeTrees._run
    monkeypatch.setattr(
        native.NativeTrees,
        "_run",
        lambda self, signals, quiet, *rest: run_trees(self, signals, np.where(quiet == 1, 2, quiet), *rest),
    )
    assert "this shows on the tree engine" in failure(run)


def test_a_fault_only_in_batches_of_predicts_size(run, monkeypatch):
    def invert_the_last(record, _engine, _source, nodes, *_):
        if len(nodes) > 1:
            record.spikes["layer2.hop0"][:, -1] ^= 1

    monkeypatch.setattr(executor, "_BATCH_BYTES", 1)  # so that the reference takes one node at a time
    spoil(monkeypatch, native.NativeTrees, "run", invert_the_last)
    assert "logits differ; this shows on predict's batches" in failure(run)


def test_a_fault_only_on_simulates_threads(run, monkeypatch):
    def invert(record, *_):
        record.spikes["layer2.hop0"] ^= threading.current_thread() is not threading.main_thread()

    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    monkeypatch.setattr(executor, "_BATCH_BYTES", 1)
    spoil(monkeypatch, native.Native, "run", invert)
    assert "logits differ; this shows on simulate's batches" in failure(run)


def test_a_wrong_count_of_currents_out_of_range(run, monkeypatch):
    count = native.run_population
    monkeypatch.setattr(native, "run_population", lambda *arguments: count(*arguments) + 1)
    assert "with 1 beyond the limit, but in the reference" in failure(run)


@pytest.mark.parametrize(("is_hit", "path"), [(np.greater, "predict's batches"), (np.equal, "a live stream")])
def test_a_fault_in_the_history_engine(links, monkeypatch, is_hit, path):
    spoil(monkeypatch, HistoryEngine, "logits", lambda logits, *_: logits.__iadd__(is_hit(len(logits), 1)))
    assert f"logits differ; this shows on {path}" in failure(links)


def test_a_live_query_that_sees_the_events_of_its_own_time(links, monkeypatch):
    advance = Histories.advance

    def leaking(self, events, queries, horizon=np.inf):
        times = np.where(queries.time == self.time, np.nextafter(queries.time, np.inf), queries.time)
        return advance(self, events, queries._replace(time=times), horizon)

    monkeypatch.setattr(Histories, "advance", leaking)
    assert "this shows on a live stream" in failure(links)


def test_events_that_a_live_stream_fails_to_take_back(links, monkeypatch):
    monkeypatch.setattr(Histories, "take_back", lambda *_: None)
    assert "this shows on a live stream" in failure(links)
