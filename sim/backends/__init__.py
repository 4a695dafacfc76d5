"""The back ends by name."""

from spikeloom.base.registry import Registry
from spikeloom.sim.backends.backend import Backend
from spikeloom.sim.backends.c import CBackend
from spikeloom.sim.backends.lava import BatchedLava, StockLava
from spikeloom.sim.backends.native import NativeBackend
from spikeloom.sim.backends.sana_fe import SanaFe

NATIVE = NativeBackend()
STOCK_LAVA = StockLava()
BACKENDS: Registry[Backend] = Registry(
    "back end", "spikeloom.backends", [NATIVE, BatchedLava(), STOCK_LAVA, SanaFe(), CBackend()]
)
