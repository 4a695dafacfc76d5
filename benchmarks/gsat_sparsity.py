"""What removing edges costs GSAT, and how mu and T change the share removed at fixed weights, over five seeds.

    python benchmarks/gsat_sparsity.py FILE.npz...

Shares are of the first layer, without self-loops and dead heads.
"""

from dataclasses import replace

from gsat_trials import SEEDS, Graph, attention_of, over_seeds, parser, row, spread, tuned

from spikeloom.base.settings import Settings
from spikeloom.conversion.quantizer import quantize
from spikeloom.training.gsat_trainer import GsatTrainer

ASKED, FIXED_AT = (0.0, 0.35, 0.6), 0.35
MU_FACTORS, STEPS = (0.25, 0.5, 1, 2, 4), (2, 4, 8, 16, 32)


def main() -> None:
    arguments = parser(__doc__).parse_args()
    for graph in map(Graph, arguments.data):
        chosen = tuned(arguments.log, graph, "gsat")
        row(graph.path.stem, "asked", "accuracy", "zero weights", "removed in every head", "dead heads")
        for share in ASKED:
            results = over_seeds(arguments.log, graph, "gsat", chosen | ({"remove_edges": share} if share else {}))
            first = [result["layers"][0] for result in results]
            shares = (spread([layer[key] for layer in first]) for key in ("zero_share", "removed_in_every_head"))
            row("", share, spread([r["test"] for r in results]), *shares, sum(layer["dead_heads"] for layer in first))

        trained = []
        for seed in SEEDS:
            settings = Settings.parse(chosen | {"model": "gsat", "remove_edges": FIXED_AT, "seed": seed})
            task = graph.task(settings)
            trained.append(GsatTrainer(settings, task).fit()[0])
        changes = [{"mu": settings.mu * factor} for factor in MU_FACTORS] + [{"steps": steps} for steps in STEPS]
        for change in changes:
            layers = [attention_of(quantize(replace(one, **change)), task.source)["layers"][0] for one in trained]
            row("", change, spread([layer["zero_share"] for layer in layers]), sum(x["dead_heads"] for x in layers))


if __name__ == "__main__":
    main()
