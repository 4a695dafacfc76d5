"""The accuracy of examples/recurrent_network.py as an integer network, beside snnTorch's recurrent layer in float.

With `--file`, only the example runs.

    python benchmarks/recurrent.py runs/digits
    python benchmarks/recurrent.py runs/spoken --file spoken-digits.npz
"""

import argparse
import runpy
from pathlib import Path

import numpy as np
import torch
from sklearn.datasets import load_digits

EXAMPLE = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "recurrent_network.py"))


def snntorch_accuracy(seed: int) -> float:
    """Train `RLeaky` with 96 neurons on the example's split of scikit-learn's digits, with its noise and schedule."""
    import snntorch

    torch.manual_seed(seed)
    digits = load_digits()
    x, y = torch.tensor(digits.images.swapaxes(0, 1) / 16, dtype=torch.float32), torch.tensor(digits.target)
    first, last = torch.nn.Linear(8, 96), torch.nn.Linear(96, 10)
    neurons = snntorch.RLeaky(beta=torch.full((96,), 0.5), linear_features=96, learn_beta=True)
    parameters = [*first.parameters(), *neurons.parameters(), *last.parameters()]

    def logits(rows: torch.Tensor) -> torch.Tensor:
        spikes = potential = counts = torch.zeros(rows.shape[1], 96)
        for current in first(rows):
            spikes, potential = neurons(current, spikes, potential)
            counts = counts + spikes
        return last(counts)

    optimiser = torch.optim.Adam(parameters)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.01, 100 * 44, pct_start=0.1)
    for _ in range(100):
        for batch in torch.randperm(1400).split(32):
            noisy = (x[:, batch] + 0.15 * torch.randn_like(x[:, batch])).clamp(0, 1)
            optimiser.zero_grad()
            torch.nn.functional.cross_entropy(logits(noisy), y[batch], label_smoothing=0.1).backward()
            torch.nn.utils.clip_grad_norm_(parameters, 1)
            optimiser.step()
            schedule.step()
    return (logits(x[:, 1400:]).argmax(1) == y[1400:]).float().mean().item()


def show(name: str, scores: list[float]) -> None:
    print(f"{name}: {100 * np.mean(scores):.2f} ± {100 * np.std(scores):.2f}", [round(100 * s, 1) for s in scores])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("out", type=Path)
    parser.add_argument("--file")
    parser.add_argument("--seeds", type=int, default=5)
    options = parser.parse_args()
    seeds = range(options.seeds)
    show("Integer network", [EXAMPLE["main"](options.file, seed, options.out / str(seed)) for seed in seeds])
    if not options.file:
        show("snnTorch", [snntorch_accuracy(seed) for seed in seeds])


if __name__ == "__main__":
    main()
