import pytest

import spikeloom
from tests.streams.events import EARLIER, EVENTS, LINKS


def trained(factory, options):
    folder = factory.mktemp("stream")
    EARLIER.to_csv(folder / "earlier.csv", index=False)
    spikeloom.train(folder / "earlier.csv", folder / "run", **options)
    spikeloom.convert(folder / "run")
    return folder / "run"


@pytest.fixture(scope="session")
def links_run(tmp_path_factory):
    return trained(tmp_path_factory, LINKS)


@pytest.fixture(scope="session")
def events_run(tmp_path_factory):
    return trained(tmp_path_factory, EVENTS)
