"""Accuracy after training on a perturbed graph: GSAT, GSAT with edges removed, and baselines, over five seeds.

    python benchmarks/gsat_robustness.py NAME-nettack-0.npz... [--baselines gat gcn] [--plot FILE.svg]

Each file needs `NAME-nettack-1.npz` to `-5.npz` beside it. Settings are chosen on the clean graph.
"""

import numpy as np
from gsat_baselines import BASELINES
from gsat_trials import Graph, over_seeds, parser, row, spread, tuned
from matplotlib.figure import Figure

MODELS = {"GSAT": ("gsat", {}), "GSAT, 35% removed": ("gsat", {"remove_edges": 0.35})}


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--plot")
    options.add_argument("--baselines", nargs="+", default=("gat",), choices=BASELINES)
    arguments = options.parse_args()
    models = MODELS | {name.upper(): (name, {}) for name in arguments.baselines}
    figure = Figure((8, 2.8 * len(arguments.data)), layout="constrained")
    for path, panels in zip(arguments.data, figure.subplots(len(arguments.data), 2, squeeze=False), strict=True):
        name = path.stem.removesuffix("-nettack-0")
        edited = {edits: Graph(path.with_stem(f"{name}-nettack-{edits}")) for edits in range(6)}
        widened = {percent: Graph(path, percent / 100) for percent in range(0, 101, 20)}
        attacks = ("Nettack edits per target", edited, "targets"), ("Random edges added, %", widened, "test")
        for axes, (attack, graphs, scored) in zip(panels, attacks, strict=True):
            row(name, attack, *graphs)
            for title, (model, given) in models.items():
                chosen = tuned(arguments.log, Graph(path), model, **given)
                scores = [[r[scored] for r in over_seeds(arguments.log, g, model, chosen)] for g in graphs.values()]
                row(name, title, *map(spread, scores))
                means, deviations = 100 * np.mean(scores, 1), 100 * np.std(scores, 1, ddof=1)
                axes.errorbar(list(graphs), means, deviations, marker="o", capsize=2, label=title)
            axes.set(title=name.title(), xlabel=attack, ylabel=f"Accuracy on {scored.rstrip('s')} nodes, %")
    figure.axes[0].legend(frameon=False)
    if arguments.plot:
        figure.savefig(arguments.plot)


if __name__ == "__main__":
    main()
