"""The modules around a published image model. Export copies this file, so it imports no evolve."""

from typing import Any

import timm  # noqa: F401 (an exported file calls timm.create_model)
import torch
from torch import Tensor, nn
from torch.nn import functional


def resampling(length: int, side: int, resolution: int, mode: str) -> Tensor:
    """Make the matrix that resizes the central `side` of `length` pixels to `resolution`."""
    pixels = torch.eye(length, device="cpu")[:, (length - side) // 2 :][None, None, :, :side]
    return functional.interpolate(pixels, (length, resolution), mode=mode, antialias=True)[0, 0]


class Preprocessing(nn.Module):
    """Resizes each image, or with `crop` its central square, and standardises it for the model.

    Resizing is two matrix products, which every device and ONNX compute alike.
    """

    scale: Tensor
    shift: Tensor
    down: Tensor
    across: Tensor

    def __init__(
        self,
        size: tuple[int, int],
        resolution: int,
        interpolation: str,
        scale: list[float],
        shift: list[float],
        bgr: bool,
        crop: bool,
    ) -> None:
        super().__init__()
        self.resolution, self.resizes, self.bgr = resolution, size != (resolution, resolution), bgr
        rows, columns = (min(size), min(size)) if crop else size
        constants = {
            "scale": torch.tensor(scale, device="cpu").view(-1, 1, 1),
            "shift": torch.tensor(shift, device="cpu").view(-1, 1, 1),
            "down": resampling(size[0], rows, resolution, interpolation).T.contiguous(),
            "across": resampling(size[1], columns, resolution, interpolation),
        }
        for name, constant in constants.items():
            self.register_buffer(name, constant, persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        if self.resizes and images.stride(1) == 1:  # channels last, which is then not copied
            rows = self.down @ images.permute(0, 2, 3, 1).flatten(2)
            images = rows.unflatten(2, (len(self.across), -1)).permute(0, 3, 1, 2) @ self.across
        elif self.resizes:
            images = self.down @ images @ self.across
        images = images * self.scale + self.shift  # which also makes three channels of one
        images = images.flip(1) if self.bgr else images
        if images.device.type == "xla" or torch.jit.is_tracing():  # type: ignore[attr-defined, no-untyped-call]
            return images
        return images.contiguous(memory_format=torch.channels_last)


def pooled(output: Any, model: nn.Module) -> Tensor:
    """Pool a block's output into one feature vector per image.

    A feature map gives its mean. A transformer gives its first token and its mean token.
    """
    maps: Tensor = output[0] if isinstance(output, tuple) else output
    if maps.dim() == 3:
        tokens = functional.layer_norm(maps, [int(maps.shape[-1])])
        return torch.cat([tokens[:, 0], tokens.mean(dim=1)], dim=1)
    return maps.mean(dim=(1, 2) if getattr(model, "output_fmt", "") == "NHWC" else (2, 3))


def cut(model: Any, block: str, resolution: int, classes: int) -> nn.Linear:
    """Cut a timm model off after `block`, in place, and return a new linear head for it."""
    parent = model
    for part in block.split("."):
        names = [name for name, _ in parent.named_children()]
        for later in reversed(names[names.index(part) + 1 :]):
            if isinstance(parent, nn.Sequential | nn.ModuleList):
                delattr(parent, later)
            else:
                setattr(parent, later, nn.Identity())
        parent = getattr(parent, part)
    with torch.no_grad():
        output = model.eval().forward_features(torch.zeros(1, 3, resolution, resolution))
    return nn.Linear(pooled(output, model.train()).shape[1], classes)


class Network(nn.Module):
    """A published model behind its preprocessing. With `last_block`, it is cut after that block.

    `cuts` names the block at each lesser depth at which a search may cut the model.
    """

    def __init__(
        self,
        preprocessing: Preprocessing,
        backbone: Any,
        classes: int,
        last_block: str | None = None,
        cuts: dict[int, str] | None = None,
    ) -> None:
        super().__init__()
        self.preprocessing, self.backbone = preprocessing, backbone
        self.head: nn.Module | None = None
        if last_block:
            self.head, cuts = cut(backbone, last_block, preprocessing.resolution, classes), None
        self._classes, self._cuts = classes, cuts or {}

    def heads(self) -> list[nn.Module]:
        """List the linear layers that give the logits."""
        layers = (
            m for m in self.get_classifier().modules() if isinstance(m, nn.Linear | nn.Conv2d)
        )
        return [m for m in layers if len(m.weight) == self._classes and m.bias is not None]

    def cuts(self) -> dict[int, nn.Module]:
        """Give the blocks after which the model could be cut, by depth."""
        return {depth: self.backbone.get_submodule(name) for depth, name in self._cuts.items()}

    def pool(self, output: Any, images: Tensor | None = None) -> Tensor:
        """Reduce a block's output for `images` to the features that a head after it would read."""
        return pooled(output, self.backbone)

    def get_classifier(self) -> Any:
        """Return the classification head, which may be trained at a learning rate of its own."""
        head = self.head or self.backbone.get_classifier()
        return nn.ModuleList(head) if isinstance(head, tuple) else head

    def forward(self, images: Tensor) -> Any:
        images = self.preprocessing(images)
        if self.head is None:
            return self.backbone(images)
        return self.head(self.pool(self.backbone.forward_features(images)))
