import pytest
import torch
from torch_geometric.data import Data, TemporalData

import spikeloom
from spikeloom.base.errors import InputError
from tests.graphs.readers.reading import labels, read

TIME = torch.arange(300)
ENDS = torch.randint(20, (2, 300), generator=torch.Generator().manual_seed(0))
IS_BAD = TIME % 4 == 0


def stream(width=3, **more):
    message = torch.stack([IS_BAD * 1.0, *[TIME % 7 * 1.0] * (width - 1)], 1)
    return TemporalData(src=ENDS[0], dst=ENDS[1], t=TIME, msg=message, **more)


def test_masks_and_labels_of_edges_are_named():
    masks = {"train_mask": TIME < 200, "test_mask": TIME >= 200}
    dataset = read(Data(edge_index=ENDS, y=torch.arange(20) % 2, num_nodes=20, time=TIME, **masks))
    assert (len(dataset.source), len(labels(dataset)), dataset.split) == (300, 20, None)
    assert "test_mask, train_mask: masks of the edges are not used" in dataset.warnings[0]
    notes = "\n".join(read(stream(y=IS_BAD)).notes)
    assert 'event_labels="y"' in notes
    assert "unused: msg" in notes


@pytest.mark.parametrize(
    "data", [stream(y=IS_BAD.long()), Data(edge_index=ENDS, num_nodes=20, t=TIME, y=IS_BAD[:, None])]
)
def test_event_labels(data):
    assert spikeloom.inspect(data, task="events", event_labels="y")["data"]["labelled"] == 300


def test_messages_are_attributes_in_training_and_later(tmp_path):
    options = {"task": "events", "event_labels": "y", "attributes": "msg", "epochs": 1, "teacher": "none"}
    spikeloom.train(stream(y=IS_BAD), tmp_path / "run", **options)
    graph = spikeloom.read_graph(stream(y=IS_BAD), task="events", event_labels="y", attributes="msg")
    assert [code.name for code in graph.log.codes] == ["msg_0", "msg_1", "msg_2"]
    assert graph.whole.recipe.known_columns == 3
    later = stream()[:10]
    later.t = later.t + 300
    spikeloom.convert(tmp_path / "run")
    assert len(spikeloom.predict(tmp_path / "run", later)) == 10


def test_a_wide_message_is_refused_with_advice_that_works():
    with pytest.raises(InputError, match=r"msg has 172 values .* limit of attributes is 8; .* msg_0,msg_1"):
        spikeloom.inspect(stream(172), task="links", attributes="msg")
    dataset = read(stream(172), attributes="msg_0,msg_1")
    assert dataset.event_columns["msg_0"].numbers.tolist() == IS_BAD.tolist()
    assert "unused: msg_2, msg_3" in "\n".join(dataset.notes)
    with pytest.raises(InputError, match="'y' is not one value for each event; it has msg_0, msg_1, msg_2"):
        read(stream(), event_labels="y")
