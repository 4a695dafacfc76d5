"""GSAT's accuracy against its operations, beside a GAT with the same pruning, over five seeds.

    python benchmarks/gsat_cost.py FILE.npz...

Both have GSAT's default dropout and weight decay, unless --tune lets each choose its own.
"""

import numpy as np
from gsat_trials import Graph, over_seeds, parser, row, spread, tuned

# Attention steps, the share of edges removed, and the share of weights pruned.
RECIPES = (8, 0.0, 0.0), (2, 0.35, 0.0), (1, 0.35, 0.0), (1, 0.35, 0.5), (1, 0.35, 0.8)


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--tune", action="store_true")
    arguments = options.parse_args()
    row("Steps", "Removed", "Pruned", "Validation", "GSAT", "Operations", "GAT", "Its operations (estimated)")
    for graph in map(Graph, arguments.data):
        chosen = {model: tuned(arguments.log, graph, model) if arguments.tune else {} for model in ("gsat", "gat")}
        for steps, removed, pruned in RECIPES:
            recipe = {"attention_steps": steps, "remove_edges": removed, "prune": pruned}
            gsat = over_seeds(arguments.log, graph, "gsat", chosen["gsat"] | recipe)
            gat = over_seeds(arguments.log, graph, "gat", chosen["gat"] | {"prune": pruned})
            own, other = (
                f"{np.mean([sum(result[kind].values()) for result in gsat]):,.0f}"
                for kind in ("operations", "gat_operations")
            )
            validation, test = (spread([result[part] for result in gsat]) for part in ("validation", "test"))
            row(steps, removed, pruned, validation, test, own, spread([result["test"] for result in gat]), other)


if __name__ == "__main__":
    main()
