"""Fine-tune a ViT with and without progressive freezing, over paired seeds.

python experiments/fine_tuning/freezing.py cifar10_small.npz

Each training is a run under runs/freezing, so the benchmark continues after an interruption.
"""

import argparse
import statistics

import joblib

import evolve

MODEL, RESOLUTION = "facebook/dinov2-small", 56


def fine_tune(dataset, alpha, seed):
    run = evolve.search(
        space="pretrained",
        models=MODEL,
        genome={"model": MODEL, "resolution": RESOLUTION},
        pretrained={"resolutions": RESOLUTION},
        dataset=dataset,
        data={"limit": 920, "valid_share": 40 / 92},
        train={"epochs": 8, "lr": 2e-5, "head_lr_scale": 50, "crop": 0, "freeze_alpha": alpha},
        trials=1,
        seed=seed,
        workers=1,
        cpus_per_trial=joblib.cpu_count(),
        out=f"runs/freezing/alpha-{alpha:.2f}-seed-{seed}",
        resume=True,
        quiet=True,
    )
    return run.best


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset")
    parser.add_argument("--alpha", type=float, default=0.5)
    arguments = parser.parse_args()
    speed_ups = []
    print(
        "| Seed | Plain | Freezing | Speed-up | Layers frozen at the end |\n|---|---|---|---|---|"
    )
    for seed in (1, 2, 3):
        plain, frozen = (
            fine_tune(arguments.dataset, alpha, seed) for alpha in (0, arguments.alpha)
        )
        speed_ups.append(plain.seconds / frozen.seconds)
        cells = (f"{t.metrics['valid_acc']:.1f}% in {t.seconds:.0f} s" for t in (plain, frozen))
        layers = frozen.details["frozen_layers"]
        print(f"| {seed} | {' | '.join(cells)} | {speed_ups[-1]:.2f}× | {layers} |", flush=True)
    print(f"Median speed-up: {statistics.median(speed_ups):.2f}×")


if __name__ == "__main__":
    main()
