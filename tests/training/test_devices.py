import pytest
import torch

import spikeloom
from tests.streams.events import EARLIER, LINKS
from tests.tables import SMALL

NO_GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
MODELS = {
    "spikenet": SMALL | {"epochs": 2},
    "gsat": {"model": "gsat", "epochs": 5, "remove_edges": 0.3},
    "streamnet": LINKS,
}


def random_states():
    return [torch.get_rng_state(), *(torch.cuda.get_rng_state_all() if torch.cuda.is_available() else [])]


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=NO_GPU)])
@pytest.mark.parametrize("model", MODELS)
def test_training_leaves_the_callers_random_state_alone(graph_folder, tmp_path, monkeypatch, model, device):
    before = random_states()
    monkeypatch.setattr(torch.cuda, "manual_seed_all", lambda _: pytest.fail("it would seed every GPU"))
    spikeloom.train(
        EARLIER if model == "streamnet" else graph_folder, tmp_path, device=device, prune=0.5, **MODELS[model]
    )
    assert all(map(torch.equal, before, random_states()))


@pytest.mark.parametrize("model", MODELS)
def test_every_model_refuses_a_device_that_is_not_there_before_it_reads(tmp_path, model):
    with pytest.raises(spikeloom.UnavailableError, match="cuda:99"):
        spikeloom.train(tmp_path / "missing.csv", tmp_path / "run", device="cuda:99", **MODELS[model])
