"""Find a schedule for a GAN's two optimisers, by population-based training on the digits.

python gan.py
"""

import functools

import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.nn.functional import softplus

import evolve

RATE = {"distribution": "log_uniform_values", "min": 1e-5, "max": 1e-2}
SWEEP = {
    "metric": {"name": "distance", "goal": "minimize"},
    "run_cap": 80,
    "parameters": {"generator_lr": RATE, "critic_lr": RATE, "beta1": {"min": 0.0, "max": 0.9}},
}
NOISE = 16


def sliced_distance(real, fake):
    """The Wasserstein distance between two samples, averaged over fixed random directions."""
    directions = torch.randn(real.shape[1], 256, generator=torch.Generator().manual_seed(0))
    directions /= directions.norm(dim=0)
    return ((real @ directions).sort(0).values - (fake @ directions).sort(0).values).abs().mean()


def train(config, trial, *, steps=200, width=128, batch_size=64):
    """One round. It starts from the parent's checkpoint, if there is one."""
    torch.manual_seed(trial.seed)
    images = torch.tensor(load_digits().data, dtype=torch.float32) / 8 - 1
    valid, images = images[:300], images[300:]
    generator = nn.Sequential(nn.Linear(NOISE, width), nn.ReLU(), nn.Linear(width, 64), nn.Tanh())
    critic = nn.Sequential(nn.Linear(64, width), nn.LeakyReLU(0.2), nn.Linear(width, 1))
    for_generator, for_critic = (
        torch.optim.Adam(network.to(trial.device).parameters()) for network in (generator, critic)
    )
    parts = [generator, critic, for_generator, for_critic]
    for part, saved in zip(parts, trial.load() or (), strict=False):
        part.load_state_dict(saved)
    # After loading, since an optimiser's state holds the parent's hyperparameters.
    for optimiser, lr in ((for_generator, "generator_lr"), (for_critic, "critic_lr")):
        optimiser.param_groups[0].update(lr=config[lr], betas=(config["beta1"], 0.999))

    def generate(count):
        return generator(torch.randn(count, NOISE).to(trial.device))

    def descend(optimiser, loss):
        optimiser.zero_grad()
        loss.mean().backward()
        optimiser.step()

    for _ in range(steps):
        real = images[torch.randint(len(images), [batch_size])].to(trial.device)
        fake = generate(batch_size).detach()
        descend(for_critic, softplus(-critic(real)) + softplus(critic(fake)))
        descend(for_generator, softplus(-critic(generate(batch_size))))
    trial.save([part.state_dict() for part in parts])
    return sliced_distance(valid, generate(len(valid)).detach().cpu())


def sweep(options=(), **settings):
    return evolve.sweep(
        functools.partial(train, **dict(options)), SWEEP, strategy="pbt", **settings
    )


if __name__ == "__main__":
    for past in sweep().schedule():
        print(past.generation, past.genome, past.metrics)
