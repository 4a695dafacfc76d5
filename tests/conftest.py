import logging
import shutil
from pathlib import Path

import pytest

import spikeloom
from tests.tables import SMALL, write_graph

ROOT = Path(__file__).parent.parent


def pytest_addoption(parser):
    parser.addoption("--loihi", metavar="PYTHON", help="run the back-end tests on a chip, through this interpreter")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SPIKELOOM_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True)
def library_logging():
    """A command takes over the logger, which would hide later tests' messages from `caplog`."""
    yield
    logger = logging.getLogger("spikeloom")
    logger.handlers.clear()
    logger.propagate = True


@pytest.fixture
def standin(monkeypatch):
    """Lava workers find the stand-in for Intel's extension."""
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "tests" / "standin"))


@pytest.fixture(scope="session")
def graph_folder(tmp_path_factory):
    return write_graph(tmp_path_factory.mktemp("graph"))


@pytest.fixture(scope="session")
def trained_once(graph_folder, tmp_path_factory):
    out = tmp_path_factory.mktemp("trained") / "run"
    spikeloom.train(graph_folder, out, **SMALL)
    spikeloom.convert(out)
    return out


@pytest.fixture
def run(trained_once, tmp_path):
    """A trained and converted run of the test's own."""
    return shutil.copytree(trained_once, tmp_path / "run")
