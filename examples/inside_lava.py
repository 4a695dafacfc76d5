"""A run's network inside a Lava program of your own: python inside_lava.py RUN NODE..."""

import sys

import spikeloom

run, nodes = sys.argv[1], sys.argv[2:]
graph = spikeloom.lava_graph(run, copies=len(nodes))  # first, as it makes Lava importable above Python 3.10

from lava.magma.core.run_conditions import RunSteps  # noqa: E402
from lava.magma.core.run_configs import Loihi2SimCfg  # noqa: E402
from lava.proc.io import sink, source  # noqa: E402

for name, values in graph.encode(nodes).items():
    feeder = source.RingBuffer(data=values.T)  # Lava puts time last
    feeder.s_out.connect(graph.inputs[name])
recorders = {name: sink.RingBuffer(shape=port.shape, buffer=graph.cycle) for name, port in graph.outputs.items()}
for name, recorder in recorders.items():
    graph.outputs[name].connect(recorder.a_in)

feeder.run(RunSteps(graph.cycle), Loihi2SimCfg(select_tag="fixed_pt"))
spikes = {name: recorder.data.get().T for name, recorder in recorders.items()}
feeder.stop()
for node, label in zip(nodes, graph.decode(spikes, len(nodes)), strict=True):
    print(node, label)
