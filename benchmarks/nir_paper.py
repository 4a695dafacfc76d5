"""Import the NIR paper's three networks, and end with status 1 if one misses its target.

    python benchmarks/nir_paper.py --neuron lif_norse.nir lif_norse.csv --cnn cnn_sinabs.nir digits.npz \\
        --braille braille_noDelay_noBias_subtract.nir

The files are in paper/ of github.com/neuromorphs/NIR (Pedersen et al. 2024). digits.npz holds N-MNIST digits as `x`,
`[steps, samples, 2, 34, 34]`, and their labels `y`. The Braille network needs snnTorch, and gets generated input.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import spikeloom
from spikeloom.conversion.nir.interpretation import distance

MAX_MEGABYTES = 1_000
MIN_ACCURACY = 0.97
MAX_RATIO = 1.5


def is_exact(run: Path, samples: int) -> bool:
    check = spikeloom.verify(run, backend="lava-stock", nodes=samples)["verify"]["lava-stock"]
    print(f"  lava-stock, {check['nodes']} samples: {check['mismatches']} of {check['spikes']:,} spikes differ")
    return check["spikes"] > 0 and not check["mismatches"]


def neuron(folder: Path, file: str, recording: str) -> bool:
    inputs, _, fired = np.loadtxt(recording, delimiter=",").T
    spikeloom.import_nir(file, inputs[:, None, None], folder / "neuron", dt=1e-4)
    steps = np.flatnonzero(spikeloom.load(folder / "neuron").spikes([0])["layer1"]).tolist()
    print(f"The neuron fires at {steps}; the recording at {np.flatnonzero(fired).tolist()}")
    return is_exact(folder / "neuron", 1) and steps == np.flatnonzero(fired).tolist()


def cnn(folder: Path, file: str, digits: str) -> bool:
    """Each import is a process of its own, for its peak memory. That counts the pages of the mapped samples."""
    data, passed = np.load(digits), True
    np.save(folder / "y.npy", data["y"])
    for reset, dtype in ("zero", "uint8"), ("subtract", "float32"):
        samples = np.lib.format.open_memmap(folder / "x.npy", "w+", dtype, data["x"].shape)
        samples[:] = data["x"]
        del samples
        run = folder / f"cnn-{reset}"
        options = ["--samples", folder / "x.npy", "--labels", folder / "y.npy", "--reset", reset, "--out", run]
        with subprocess.Popen(
            [sys.executable, "-m", "spikeloom", "import-nir", file, *options, "--json"], stdout=subprocess.PIPE
        ) as process:
            summary = json.load(process.stdout)
            megabytes = os.wait4(process.pid, 0)[2].ru_maxrss * 1_024 / 1e6
        accuracy = summary["integer"]["accuracy"]
        print(
            f"The CNN with --reset {reset}, from {dtype}: accuracy {accuracy:.2f}, in float "
            f"{summary['import']['accuracy']:.2f}; peak memory {megabytes:,.0f} MB"
        )
        passed &= is_exact(run, 2) and accuracy >= MIN_ACCURACY and megabytes < MAX_MEGABYTES
    return passed


def in_snntorch(file: str, samples: np.ndarray, rounds: bool = False) -> np.ndarray:
    """Return the Braille network's output spikes. It `rounds` each matrix to 8 bits, on the matrix's own scale."""
    import nir
    import snntorch
    import torch

    nodes = nir.read(file, type_check=False).nodes

    def weights(name: str) -> torch.Tensor:
        real = torch.tensor(nodes[name].weight)
        grain = real.abs().max() / 127
        return (real / grain).round() * grain if rounds else real

    def constants(name: str) -> dict[str, float]:
        alpha, beta = (float(1 - 1e-4 / tau[0]) for tau in (nodes[name].tau_syn, nodes[name].tau_mem))
        return {"alpha": alpha, "beta": beta, "threshold": float(nodes[name].v_threshold[0]), "reset_delay": False}

    first, last = weights("fc1"), weights("fc2")
    hidden = snntorch.RSynaptic(**constants("lif1.lif"), linear_features=len(first))
    hidden.recurrent.weight.data, hidden.recurrent.bias = weights("lif1.w_rec"), None
    output = snntorch.Synaptic(**constants("lif2"))
    state = [torch.zeros(samples.shape[1], len(first)) for _ in range(3)]
    spikes = []
    with torch.no_grad():
        for values in torch.tensor(samples):
            state = hidden(values @ first.T, *state)
            spikes.append(output(state[0] @ last.T)[0])
    return torch.stack(spikes).numpy()


def braille(folder: Path, file: str) -> bool:
    passed = True
    for seed, rate in enumerate((0.02, 0.05, 0.1, 0.2)):
        samples = (np.random.default_rng(seed).random((256, 200, 12)) < rate).astype(np.float32)
        outputs, run = in_snntorch(file, samples), folder / f"braille-{seed}"
        found = spikeloom.import_nir(file, samples, run, outputs=outputs)["import"]
        rounding = distance(outputs.sum(0), in_snntorch(file, samples, rounds=True).sum(0))
        ratio = found["library_error"] / rounding
        print(
            f"Braille at an input rate of {rate}, read with --reset {found['reset']}: its counts are "
            f"{found['library_error']:.2%} from snnTorch's, and {rounding:.2%} by 8-bit weights; {ratio:.2f} times"
        )
        passed &= is_exact(run, 4) and ratio <= MAX_RATIO
    return passed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--neuron", nargs=2, metavar=("FILE", "RECORDING"))
    parser.add_argument("--cnn", nargs=2, metavar=("FILE", "DIGITS"))
    parser.add_argument("--braille", nargs=1, metavar="FILE")
    chosen = vars(parser.parse_args())
    if not any(chosen.values()):
        parser.error("give at least one network")
    with tempfile.TemporaryDirectory() as folder:
        checks = [check for check in (cnn, neuron, braille) if chosen[check.__name__]]
        results = [check(Path(folder), *chosen[check.__name__]) for check in checks]
    return int(not all(results))


if __name__ == "__main__":
    sys.exit(main())
