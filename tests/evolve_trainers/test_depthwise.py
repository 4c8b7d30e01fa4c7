"""The faster depthwise convolutions that the CPU swaps into the built-in networks."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from evolve.core import DataInfo
from evolve.core.job import Placement
from evolve_spaces.micro import MicroSpace
from evolve_trainers.devices import Device
from evolve_trainers.devices.depthwise import DepthwiseConv, DilatedConv, speed_up_depthwise
from networks import images, make


def sped_up(*arguments, **options):
    conv = nn.Conv2d(*arguments, groups=4, bias=False, **options)
    conv.fast_depthwise = True
    return speed_up_depthwise(conv)


def test_the_cpu_swaps_the_fast_forms_into_a_built_in_network_and_into_no_other():
    space, device = make(MicroSpace), Device(Placement("cpu", torch.get_num_threads()))
    network = space.build(space.parse("nsganet"))
    assert not any(isinstance(module, DepthwiseConv) for module in network.modules())
    assert {DepthwiseConv, DilatedConv} <= set(map(type, device.place(network).modules()))
    assert type(device.place(nn.Conv2d(4, 4, 5, padding=2, groups=4, bias=False))) is nn.Conv2d


@given(
    st.integers(1, 9),
    st.integers(1, 9),
    st.sampled_from([3, 5, 7]),
    st.sampled_from([1, 2]),
    st.sampled_from([1, 2]),
    st.sampled_from([torch.contiguous_format, torch.channels_last]),
)
def test_the_fast_depthwise_convolutions_and_their_gradients_equal_torchs(
    height, width, kernel, stride, dilation, layout
):
    conv = sped_up(4, 4, kernel, stride, dilation * (kernel // 2), dilation)
    assert isinstance(conv, DepthwiseConv)
    x = images(DataInfo(channels=4, height=height, width=width))
    x = x.to(memory_format=layout).requires_grad_()
    conv.to(memory_format=layout)
    results = [
        (y, *torch.autograd.grad(y.sin().sum(), (x, conv.weight)))
        for y in (conv(x), nn.Conv2d.forward(conv, x))
    ]
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-4)


@given(
    st.sampled_from([4, 8]),
    st.tuples(st.integers(1, 4), st.integers(1, 4)),
    st.sampled_from([1, 2, 3]),
    st.sampled_from([1, 2]),
    st.integers(0, 2),
)
def test_a_convolution_of_any_shape_keeps_its_outputs(outputs, kernel, stride, dilation, padding):
    conv = sped_up(4, outputs, kernel, stride, padding, dilation)
    x = images(DataInfo(channels=4, height=8, width=8))
    torch.testing.assert_close(conv(x), nn.Conv2d.forward(conv, x), atol=1e-4, rtol=1e-4)


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
@pytest.mark.parametrize("training", [False, True])
def test_a_large_depthwise_kernel_can_be_traced_and_transformed(training):
    conv = sped_up(4, 4, 5, padding=2).train(training)
    x = images(DataInfo(channels=4, height=8, width=8)).requires_grad_()
    torch.testing.assert_close(torch.jit.trace(conv, x)(x), conv(x))
    each = torch.func.vmap(torch.func.grad(lambda image: conv(image[None]).sin().sum()))(x)
    (together,) = torch.autograd.grad(nn.Conv2d.forward(conv, x).sin().sum(), x)
    torch.testing.assert_close(each, together, atol=1e-4, rtol=1e-4)
