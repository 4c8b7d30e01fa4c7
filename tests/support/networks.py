"""Small spaces and genomes for tests of networks."""

import numpy as np
import torch
from hypothesis import strategies as st

from evolve.core import DataInfo
from evolve.settings.overrides import Overrides
from evolve_trainers.weights import inherit

seeds = st.integers(0, 2**32 - 1)
shapes = st.builds(
    DataInfo,
    channels=st.integers(1, 4),
    height=st.integers(1, 19),
    width=st.integers(1, 19),
    classes=st.integers(2, 12).map(lambda count: tuple(map(str, range(count)))),
)
SMALL = DataInfo(height=8, width=8)


def make(kind, data=SMALL, **settings):
    """A space of narrow, shallow networks."""
    return kind(Overrides().add({"init_channels": 4, "layers": 3} | settings).settings({}), data)


def draw(space, seed):
    return space.sample(np.random.default_rng(seed))


def images(data, count=3):
    shape = (count, data.channels, data.height, data.width)
    return torch.randn(shape, generator=torch.Generator().manual_seed(0))


def as_if_trained(space, genome):
    """A network none of whose tensors has its starting value."""
    torch.manual_seed(1)
    model = space.build(genome)
    for name, tensor in model.state_dict().items():
        if tensor.is_floating_point():
            noise = torch.rand_like(tensor)
            tensor.add_(noise if "running_var" in name else 0.2 * (noise - 0.5))
    return model.eval()


def child_of(space, parent, parent_genome, genome):
    """The network that a child starts as."""
    torch.manual_seed(2)
    child = space.build(genome)
    inherit(child, parent.state_dict(), space.transfer(parent_genome, genome))
    return child.eval()


def counted(space, genome):
    """The cost by torch's own counter."""
    from torch.utils.flop_counter import FlopCounterMode

    model = space.build(genome).eval()
    with FlopCounterMode(display=False) as counter:
        logits = model(images(space.data, 1))
    assert logits.shape == (1, len(space.data.classes))
    params = sum(p.numel() for name, p in model.named_parameters() if "auxiliary" not in name)
    return {"flops": counter.get_total_flops() // 2, "params": params}
