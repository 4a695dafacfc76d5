"""What removing edges costs GSAT, and how mu and T change the share removed at fixed weights, over five seeds.

    python benchmarks/gsat_sparsity.py FILE.npz...

Shares are of the first layer, without self-loops and dead heads.
"""

from dataclasses import replace
from unittest import mock

from gsat_trials import SEEDS, Graph, attention_of, over_seeds, parser, row, spread, tuned

from spikeloom.conversion.checkpoint import Checkpoint
from spikeloom.conversion.network import Network
from spikeloom.conversion.stages.aggregation import Attention
from spikeloom.reporting.attention import sparsity
from spikeloom.training.layers import attention
from spikeloom.training.models import parse_settings
from spikeloom.training.trainer import Trainer

ASKED, FIXED_AT = (0.0, 0.35, 0.6), 0.35
MU_FACTORS, STEPS = (0.5, 0.75, 1, 1.25, 1.5, 2), (4, 6, 8, 12, 16)


def zero_share_in_float(trainer: Trainer) -> float:
    with mock.patch.object(attention, "attend", wraps=attention.attend) as attend:
        trainer.float_logits("validation")
    counts = attend.call_args_list[0].args[1].int().numpy()
    return sparsity(Attention(counts[None, :, None], trainer.data.whole.graph.links))["zero_share"]


def changed(checkpoint: Checkpoint, change: dict[str, float]) -> Network:
    return replace(checkpoint, parts=tuple(replace(part, **change) for part in checkpoint.parts)).quantize()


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

        trained, in_float = [], []
        for seed in SEEDS:
            settings = parse_settings(chosen | {"model": "gsat", "remove_edges": FIXED_AT, "seed": seed})
            trainer = Trainer(settings, graph.prepared(settings))
            trainer.train()
            trained.append(trainer.learner.checkpoint())
            in_float.append(zero_share_in_float(trainer))
        row("", f"{FIXED_AT}, before quantization", spread(in_float))
        changes = [{"mu": settings.mu * factor} for factor in MU_FACTORS] + [{"steps": steps} for steps in STEPS]
        for change in changes:
            layers = [attention_of(changed(one, change), trainer.data.whole)["layers"][0] for one in trained]
            row("", change, spread([layer["zero_share"] for layer in layers]), sum(x["dead_heads"] for x in layers))


if __name__ == "__main__":
    main()
