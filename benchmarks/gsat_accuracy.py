"""GSAT's test accuracy and operations beside four baselines', over five seeds.

python benchmarks/gsat_accuracy.py FILE.npz...
"""

import numpy as np
from gsat_baselines import BASELINES
from gsat_trials import Graph, over_seeds, parser, row, spread, tuned


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--models", nargs="+", default=("gsat", *BASELINES), choices=("gsat", *BASELINES))
    arguments = options.parse_args()
    for graph in map(Graph, arguments.data):
        for model in arguments.models:
            chosen = tuned(arguments.log, graph, model)
            results = over_seeds(arguments.log, graph, model, chosen)
            row(graph.path.stem, model, spread([result["test"] for result in results]), chosen)
            if model == "gsat":
                row(graph.path.stem, "gsat in float", spread([result["float"] for result in results]))
                for kind in "operations", "gat_operations":
                    means = {part: round(np.mean([r[kind][part] for r in results])) for part in results[0][kind]}
                    row(graph.path.stem, f"{kind} per node", means)


if __name__ == "__main__":
    main()
