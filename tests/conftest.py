import pytest
from tests.networks import run_stage


@pytest.fixture(params=["native", "lava", "lava-stock"])
def run_backend(request):
    return lambda stage, inputs: run_stage(request.param, stage, inputs)
