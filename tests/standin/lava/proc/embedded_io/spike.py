import os
from collections import deque

import numpy as np
from lava.magma.core.decorator import implements, requires
from lava.magma.core.model.py.model import PyLoihiProcessModel
from lava.magma.core.model.py.ports import PyInPort, PyOutPort
from lava.magma.core.model.py.type import LavaPyType
from lava.magma.core.process.ports.ports import InPort, OutPort
from lava.magma.core.process.process import AbstractProcess
from lava.magma.core.resources import CPU
from lava.magma.core.sync.protocols.loihi_protocol import LoihiProtocol

MAX_ADAPTERS = 3
MAX_OUTPUTS = 900
BROKEN = os.environ.get("STANDIN_BREAKS")
ADAPTERS = []


class Adapter(AbstractProcess):
    def __init__(self, shape, num_message_bits, delay):
        ADAPTERS.append(self)
        if len(ADAPTERS) > MAX_ADAPTERS:
            raise RuntimeError("the chip has no more embedded cores")
        super().__init__(bits=num_message_bits, delay=delay)
        self.inp, self.out = InPort(shape), OutPort(shape)


class PyToNxAdapter(Adapter):
    def __init__(self, shape, num_message_bits=0):
        if BROKEN == "width" and shape[0] > 784:
            raise RuntimeError("the adapter has too many rows")
        super().__init__(shape, 0 if BROKEN == "graded" else num_message_bits, 0)


class NxToPyAdapter(Adapter):
    def __init__(self, shape, num_message_bits=0):
        if shape[0] > MAX_OUTPUTS:
            raise RuntimeError("the embedded core has no more counters")
        super().__init__(shape, num_message_bits, int(BROKEN == "timing"))


@implements(proc=Adapter, protocol=LoihiProtocol)
@requires(CPU)
class AdapterModel(PyLoihiProcessModel):
    inp = LavaPyType(PyInPort.VEC_DENSE, np.int32)
    out = LavaPyType(PyOutPort.VEC_DENSE, np.int32)

    def run_spk(self):
        values, spare = self.inp.recv().astype(np.int32), 32 - self.proc_params["bits"]
        if self.time_step == 1:
            self.under_way = deque([values * 0] * self.proc_params["delay"])
        self.under_way.append(values << spare >> spare if spare < 32 else (values != 0).astype(np.int32))
        self.out.send(self.under_way.popleft())
