import pytest

from spikeloom.training.torch_threads import in_ranges


def test_results_keep_their_order():
    assert in_ranges(lambda first, end: (first, end), 10, 4) == [(0, 4), (4, 8), (8, 10)]


def test_an_error_in_any_thread_is_raised():
    with pytest.raises(ZeroDivisionError):
        in_ranges(lambda first, _: 1 / (first - 50), 100, 1)
