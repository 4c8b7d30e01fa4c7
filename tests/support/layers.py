"""Helpers for tests that build small modules."""

import torch
from torch import nn


class Wired(nn.Module):
    """Holds named layers. Its `forward` is the given function, which takes the module first."""

    def __init__(self, forward, **layers):
        super().__init__()
        for name, layer in layers.items():
            setattr(self, name, layer)
        self.forward = forward.__get__(self)


@torch.no_grad()
def as_if_trained(model):
    """Move each of the model's weights at random, and return it in evaluation mode."""
    for name, tensor in model.state_dict().items():
        if not nn.parameter.is_lazy(tensor) and tensor.is_floating_point():
            tensor += 0.2 * (torch.rand_like if "var" in name else torch.randn_like)(tensor)
    return model.eval()


def pack(tracked):
    """Return the main blob that a TrackedModel leaves for its children."""
    return dict(tracked.blobs("weights"))["weights"]
