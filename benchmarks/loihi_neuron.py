"""Compare our neuron with the NIR paper's recording from a real Loihi 2, and end with status 1 if they differ.

    python benchmarks/loihi_neuron.py lif_lava_loihi_fixed.csv

The file is paper/01_lif/lif_lava_loihi_fixed.csv in github.com/neuromorphs/NIR (Pedersen et al. 2024). Each row is a
step: the input spike, the potential and the output spike.
"""

import argparse

import numpy as np

from spikeloom.conversion.stock_neuron import StockNeuron

# We fitted these three constants to the recording.
NEURON = StockNeuron(potential_kept=3_933, threshold=26)
WEIGHT = 10


def simulate(inputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each step's potential and spike. A synapse delays its input by one step."""
    state = NEURON.initial_state((1,))
    potentials, spikes = [], []
    for arriving in [0, *inputs[:-1]]:
        step, state = NEURON.step(state, np.array([WEIGHT * int(arriving)]))
        potentials.append(state.potential[0])
        spikes.append(step.spikes[0])
    return np.array(potentials), np.array(spikes)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("recording")
    path = parser.parse_args().recording
    try:
        inputs, recorded, fired = np.loadtxt(path, delimiter=",", ndmin=2).T
    except (OSError, ValueError) as error:
        parser.error(f"{path}: is not a table of input, potential and spike ({error})")
    if not fired.any():
        parser.error(f"{path}: holds no output spike, so it cannot test the threshold")
    potentials, spikes = simulate(inputs)
    silent = fired == 0  # at a spike the chip's probe reads 128, which is no potential
    wrong_spikes = np.count_nonzero(spikes == silent)
    wrong_potentials = np.count_nonzero(potentials[silent] != recorded[silent])
    print(f"Spikes: the chip fired {np.count_nonzero(fired)} in {len(fired):,} steps, and {wrong_spikes} steps differ")
    print(f"Potentials: {wrong_potentials} of the other {np.count_nonzero(silent):,} differ")
    return int(bool(wrong_spikes or wrong_potentials))


if __name__ == "__main__":
    raise SystemExit(main())
