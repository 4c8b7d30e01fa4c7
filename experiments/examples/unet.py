"""Segmentation: U-Nets that say which digit each pixel belongs to, or that it is background.

A picture is four of scikit-learn's handwritten digits, and its mask has each digit's class on that
digit's ink. Run it from this folder with `evolve search --config unet.yaml`.
"""

import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.nn import functional
from torch.utils.data import TensorDataset

CLASSES = 11


def convolutions(inputs, outputs, kernel):
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, kernel, padding="same", bias=False),
        nn.BatchNorm2d(outputs),
        nn.ReLU(),
    )


class UNet(nn.Module):
    def __init__(self, width, levels, kernel):
        super().__init__()
        widths = [width << level for level in range(levels)]
        self.stem = convolutions(1, width, kernel)
        self.down = nn.ModuleList(convolutions(w, 2 * w, kernel) for w in widths)
        self.up = nn.ModuleList(convolutions(3 * w, w, kernel) for w in widths)
        self.head = nn.Conv2d(width, CLASSES, 1)

    def forward(self, x):
        x, skips = self.stem(x), []
        for down in self.down:
            skips.append(x)
            x = down(functional.max_pool2d(x, 2))
        for up in reversed(self.up):
            x = up(torch.cat([skips.pop(), functional.interpolate(x, scale_factor=2)], dim=1))
        return self.head(x)


def build(genome):
    return UNet(**genome)


def pictures():
    """No digit is in two splits."""
    digits = load_digits()
    ink = torch.tensor(digits.images[:1796], dtype=torch.float32) / 16
    masks = (ink > 0.25) * (torch.tensor(digits.target[:1796])[:, None, None] + 1)

    def tiled(squares):
        return squares.view(-1, 2, 2, 8, 8).transpose(2, 3).reshape(-1, 16, 16)

    sizes = {"train": 320, "val": 65, "test": 64}
    parts = (tensor.split([*sizes.values()]) for tensor in (tiled(ink)[:, None], tiled(masks)))
    return {name: TensorDataset(*pair) for name, *pair in zip(sizes, *parts, strict=True)}


def mean_iou(logits, masks):
    """Intersection over union for each class, over all pictures, and then the classes' mean."""
    found, wanted = (functional.one_hot(m.flatten(), CLASSES) for m in (logits.argmax(1), masks))
    return ((found & wanted).sum(0) / (found | wanted).sum(0).clamp(min=1)).mean()
