"""Find a network's layers, and freeze the first ones from the start or as training goes."""

from __future__ import annotations

from collections.abc import Iterator

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from evolve.settings.training import TrainSettings

_CONTAINERS = (nn.Sequential, nn.ModuleList)
_HEADS = ("head", "classifier", "auxiliary", "pooler")


def find_layers(model: nn.Module) -> list[nn.Module]:
    """List the blocks that a network repeats, in order: a ViT's 12, or a ResNet-18's 8.

    A plain stack of convolutions has no blocks, so each but its last is a layer. So is each
    but the last part of a network that lists nothing, such as a RegNet or an Inception.
    """

    def items(module: nn.Module) -> Iterator[nn.Module]:
        for name, child in module.named_children():
            stage = isinstance(child, _CONTAINERS) or any(
                isinstance(getattr(child, inner, None), _CONTAINERS)
                for inner in ("blocks", "layers")
            )
            if name in _HEADS or next(child.parameters(), None) is None:
                continue
            yield from [child] if isinstance(module, _CONTAINERS) and not stage else items(child)

    if not (found := list(items(model))):
        return _parts(model)[:-1]
    return [layer for layer in found if next(layer.children(), None) is not None] or found[:-1]


def _parts(model: nn.Module) -> list[nn.Module]:
    """List the model's child modules that have parameters, looking inside any lone wrapper."""
    parts = [child for child in model.children() if next(child.parameters(), None) is not None]
    return _parts(parts[0]) if len(parts) == 1 else parts


class Freezer:
    """Freezes a share of the layers from the start, and more as training settles.

    The rule is PipeTransformer's (He et al., 2021): after each epoch, freeze up to the layer with
    the smallest gradient norm, but at most the share `freeze_alpha` of the layers still active.
    """

    def __init__(self, model: nn.Module, recipe: TrainSettings) -> None:
        self._model = model
        self._alpha = recipe.freeze_alpha
        self.layers = find_layers(model) if recipe.frozen or self._alpha else []
        self.count = 0
        self._still: list[nn.Module] = []
        self._fixed = [
            m for m in model.modules() if recipe.freeze_norms and isinstance(m, _BatchNorm)
        ]
        device = next(model.parameters()).device
        self.norms = torch.zeros(len(self.layers)).to(device)
        """Each layer's gradient norm, summed over this epoch's steps."""
        self.freeze(round(recipe.frozen * len(self.layers)))

    def freeze(self, count: int) -> None:
        """Freeze the first `count` layers, and every module that comes before them."""
        if count <= self.count:
            return
        self.count, last = count, self.layers[count - 1]
        modules = list(self._model.modules())
        leading = modules[: modules.index(last)] + list(last.modules())
        for module in leading:
            for parameter in module.parameters(recurse=False):
                parameter.requires_grad_(False)
        self._still = [m for m in leading if m is last or last not in m.modules()]
        self.hold()

    def hold(self) -> None:
        """Keep the frozen layers' statistics fixed and their dropout off."""
        for module in self._still + self._fixed:
            module.training = False

    def observe(self) -> None:
        """Add each active layer's gradient norm to its running sum, without waiting for it."""
        if self._alpha and self.count < len(self.layers):
            norms = [self.norms.new_zeros(())] * self.count
            norms += [_gradient_norm(layer, self.norms) for layer in self.layers[self.count :]]
            self.norms += torch.stack(norms).nan_to_num(0, 0, 0)  # fp16 skips such steps

    def advance(self) -> bool:
        """After an epoch, freeze the layers that have settled, and return whether any were."""
        active = self.norms.cpu()[self.count :]
        if not (self._alpha and len(active)):
            return False
        more = min(int(active.argmin()) + 1, max(round(self._alpha * len(active)), 1))
        self.norms.copy_(torch.zeros(len(self.layers)))
        self.freeze(self.count + more)
        return True


def _gradient_norm(layer: nn.Module, like: Tensor) -> Tensor:
    gradients = [p.grad for p in layer.parameters() if p.grad is not None]
    return nn.utils.get_total_norm(gradients) if gradients else like.new_zeros(())
