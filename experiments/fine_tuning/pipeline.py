"""Fine-tune a ViT on two CPU ranks: as a fixed pipeline, with freezing, and in the elastic form.

python experiments/fine_tuning/pipeline.py cifar10_small.npz

Each training is a run under --out, so the benchmark continues after an interruption.
"""

import argparse
import resource

import torch

import evolve
from evolve_trainers.trainer import NetworkTrainer

MODEL, RESOLUTION = "facebook/dinov2-small", 56
FORMS = {
    "Fixed": {},
    "Freezing": {"train.freeze_alpha": 0.5, "train.cache_frozen": False, "pipeline.elastic": False},
    "Elastic": {"train.freeze_alpha": 0.5},
}


class Measured(NetworkTrainer):
    def train(self, job, context):
        outcome = super().train(job, context)
        peak = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        outcome.details["resident_bytes"] = self.factory.group.gather(torch.tensor([peak])).tolist()
        return outcome


def fine_tune(dataset, form, seed, out):
    run = evolve.search(
        FORMS[form],
        space="pretrained",
        models=MODEL,
        genome={"model": MODEL, "resolution": RESOLUTION},
        pretrained={"resolutions": RESOLUTION},
        dataset=dataset,
        data={"limit": 292, "valid_share": 100 / 292},
        train={"epochs": 8, "lr": 2e-5, "head_lr_scale": 50, "crop": 0, "flip": False},
        trainer=Measured,
        stream="cpu",
        parallel="pipeline",
        devices_per_trial=2,
        cpus_per_trial=1,
        workers=1,
        trials=1,
        seed=seed,
        out=f"{out}/{form.lower()}-seed-{seed}",
        resume=True,
        quiet=True,
    )
    return run.best


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--out", default="runs/pipeline")
    arguments = parser.parse_args()
    print(
        "| Form | Stages in each epoch | Accuracy | Each rank's peak state "
        "| Each rank's peak resident MB | Seconds | Speed-up |\n|---|---|---|---|---|---|---|"
    )
    fixed = None
    for form in FORMS:
        trial = fine_tune(arguments.dataset, form, arguments.seed, arguments.out)
        fixed = fixed or trial
        layouts = trial.details["layouts"]
        whole = sum(layouts[0]["state_bytes"])  # one replica, with nothing frozen
        peaks = map(max, zip(*(layout["state_bytes"] for layout in layouts), strict=True))
        cells = (
            form,
            " ".join(str(layout["stages"]) for layout in layouts),
            f"{trial.metrics['valid_acc']:.0f}%",
            ", ".join(f"{peak / whole:.0%}" for peak in peaks),
            ", ".join(f"{size / 1e6:.0f}" for size in trial.details["resident_bytes"]),
            f"{trial.seconds:.0f}",
            f"{fixed.seconds / trial.seconds:.2f}×",
        )
        print(f"| {' | '.join(cells)} |", flush=True)
    print(f"State is weights and optimiser state, as a share of one device's {whole / 1e6:.0f} MB.")


if __name__ == "__main__":
    main()
