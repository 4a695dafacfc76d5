"""Joining the other workers, if there are any."""

from contextlib import AbstractContextManager, nullcontext

from spikeloom.base.launch import is_one_of_several
from spikeloom.base.workers import ALONE, Workers


def joined() -> AbstractContextManager[Workers]:
    if not is_one_of_several():
        return nullcontext(ALONE)
    from spikeloom.training.distributed import process_group  # alone, predicting needs no PyTorch

    return process_group()
