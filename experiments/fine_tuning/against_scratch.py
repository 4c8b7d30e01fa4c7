"""Give a pretrained search and a search from scratch the same time on one image folder.

python experiments/fine_tuning/against_scratch.py cifar10_small.npz
"""

import argparse
from pathlib import Path

import numpy as np
from PIL import Image

import evolve

HOME = Path("runs/against-scratch")


def image_folder(npz, count):
    with np.load(npz) as arrays:
        images, labels, classes = (arrays[name] for name in ("x_train", "y_train", "classes"))
    for number, (pixels, label) in enumerate(zip(images[:count], labels, strict=False)):
        folder = HOME / "images" / str(classes[label])
        folder.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(folder / f"{number}.png")
    return HOME / "images"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("npz")
    parser.add_argument("--images", type=int, default=1500)
    arguments = parser.parse_args()
    common = {"dataset": image_folder(arguments.npz, arguments.images), "resume": True}
    tuned = evolve.search(
        Path(__file__).with_name("two_backbones.yaml"), **common, out=HOME / "tuned"
    )
    scratch = evolve.search(
        preset="quick",
        train={"flip": True},
        time=tuned.settings.time,
        **common,
        out=HOME / "scratch",
    )
    for name, run in (("pretrained", tuned), ("from scratch", scratch)):
        best = run.best.metrics
        print(
            f"{name}: {len(run.leaderboard())} complete trials in {run.seconds:.0f} s, best "
            f"{best['valid_acc']:.1f}% at {best['flops'] / 1e6:.1f}M FLOPs"
        )


if __name__ == "__main__":
    main()
