"""The GPU's baseline: an eager loop in bf16 and channels last, with its data on the device.

It has every advantage short of capture: cuDNN's tuning, fused SGD, and no augmentation.
"""

import time

import torch
from torch.nn import functional


def images_per_second(factory, genome, batch_size, seconds):
    """Measure the steady speed of training the genome's plain network."""
    torch.backends.cudnn.benchmark = True
    device, recipe = factory.device, factory.recipe(genome)
    rows = torch.arange(min(factory.task.size, 20 * batch_size))[:, None].to(device.torch)
    images, targets, _ = factory.task.batch([rows], recipe)
    labels = targets.argmax(dim=1)
    model = factory.network(genome, 0).to(device.torch, memory_format=torch.channels_last)
    optimizer = torch.optim.SGD(model.parameters(), 0.01, 0.9, weight_decay=5e-4, fused=True)

    def step():
        picked = torch.randint(len(rows), (batch_size,), device=device.torch)
        batch = images[picked].contiguous(memory_format=torch.channels_last)
        with torch.autocast(device.torch.type, torch.bfloat16, enabled=images.is_cuda):
            loss = functional.cross_entropy(model(batch), labels[picked], label_smoothing=0.1)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

    for _ in range(5):
        step()
    device.wait()
    began, steps = time.perf_counter(), 0
    while time.perf_counter() < began + seconds:
        step()
        steps += 1
    device.wait()
    return steps * batch_size / (time.perf_counter() - began)
