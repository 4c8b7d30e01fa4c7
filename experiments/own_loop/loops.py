"""Two of the examples' models, each in a plain training loop."""

import functools
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import torch
from torch.nn import functional
from torch.utils.flop_counter import FlopCounterMode

sys.path.insert(0, str(Path(__file__).parents[1] / "examples"))
import char_transformer
import unet

STEPS = {"steps": {"values": [25, 50, 100, 200, 400]}}


@dataclass
class Loop:
    build: Callable
    example: torch.Tensor
    parameters: dict
    fit: Callable
    """From a model, a learning rate and a number of steps to the validation loss."""
    counted: dict = field(default_factory=dict)

    @property
    def smallest(self):
        return {name: spec.get("values", [0])[0] for name, spec in self.parameters.items()}

    def flops(self, config):
        """Counted once for each architecture, and in the same way for every side."""
        key = tuple(sorted((n, v) for n, v in config.items() if n not in ("lr", "steps")))
        if key not in self.counted:
            with torch.device("meta"), FlopCounterMode(display=False) as counter:
                self.build(config).eval()(self.example[:1].to("meta"))
            self.counted[key] = counter.get_total_flops() // 2
        return self.counted[key]


pictures = functools.cache(unet.pictures)


def fit_unet(model, lr, steps):
    images, masks = pictures()["train"].tensors
    optimiser = torch.optim.AdamW(model.parameters(), lr)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, lr, total_steps=steps)
    for _ in range(steps):
        batch = torch.randint(len(images), (8,))
        functional.cross_entropy(model(images[batch]), masks[batch]).backward()
        optimiser.step()
        optimiser.zero_grad()
        schedule.step()
    images, masks = pictures()["val"].tensors
    with torch.no_grad():
        return functional.cross_entropy(model.eval()(images), masks).item()


LOOPS = {
    "transformer": Loop(
        char_transformer.build,
        char_transformer.EXAMPLE,
        char_transformer.PARAMETERS | STEPS,
        lambda model, lr, steps: char_transformer.fit(model, lr, 1, steps),
    ),
    "unet": Loop(
        lambda config: unet.UNet(config["width"], config["levels"], config["kernel"]),
        pictures()["train"].tensors[0][:8],
        {
            "width": {"values": [4, 6, 8, 12, 16]},
            "levels": {"values": [1, 2, 3]},
            "kernel": {"values": [3, 5]},
            "lr": {"distribution": "log_uniform_values", "min": 2e-3, "max": 5e-2},
        }
        | STEPS,
        fit_unet,
    ),
}
