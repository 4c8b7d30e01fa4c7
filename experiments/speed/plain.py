"""A micro network and its training as they are commonly written: the baseline.

fp32, NCHW, a ReLU in each branch, torch's own convolutions, and a DataLoader that transforms one
image at a time. The layers, and so the FLOPs, are those of evolve's network for the same genome.
"""

import torch
from PIL import Image
from torch import nn
from torch.utils.data import DataLoader
from torchvision import transforms

from evolve_spaces.parts import modules


def layers_of(part):
    sequence = modules.build(part.unit)
    for layer in sequence:
        if isinstance(layer, modules.DilatedConv):
            layer.__class__ = nn.Conv2d
    return sequence


class Cell(nn.Module):
    def __init__(self, layout):
        super().__init__()
        self.blocks, self.outputs = layout.blocks, layout.outputs
        self.prepare = nn.ModuleList(map(layers_of, layout.prepare))
        self.branches = nn.ModuleList(map(layers_of, layout.branches))

    def forward(self, before_last, last):
        states, branches = (
            [self.prepare[0](before_last), self.prepare[1](last)],
            iter(self.branches),
        )
        for (_, first), (_, second) in self.blocks:
            states.append(next(branches)(states[first]) + next(branches)(states[second]))
        return torch.cat([states[block + 2] for block in self.outputs], dim=1)


class Network(nn.Module):
    def __init__(self, layout):
        super().__init__()
        self.stem, self.classifier = layers_of(layout.stem), layers_of(layout.classifier)
        self.cells = nn.ModuleList(map(Cell, layout.cells))

    def forward(self, images):
        before_last = last = self.stem(images)
        for cell in self.cells:
            before_last, last = last, cell(before_last, last)
        return self.classifier(last.mean(dim=(2, 3)))


class Pictures(torch.utils.data.Dataset):
    def __init__(self, dataset, rows, augmented):
        info = dataset.info
        size = (info.width, info.height)
        self.images = [
            Image.fromarray(p.squeeze()).resize(size) for p in dataset.images.pixels[rows]
        ]
        self.labels = dataset.images.labels[rows]
        steps = [transforms.RandomCrop(size[::-1], padding=dataset.crop)] if augmented else []
        steps += [transforms.RandomHorizontalFlip()] if augmented and dataset.flip else []
        scale = transforms.Normalize([m / 255 for m in info.mean], [s / 255 for s in info.std])
        self.transform = transforms.Compose([*steps, transforms.ToTensor(), scale])

    def __len__(self):
        return len(self.images)

    def __getitem__(self, index):
        return self.transform(self.images[index]), self.labels[index]


def loaders(dataset, batch_size, workers):
    fold = dataset.folds[0]
    train, valid = Pictures(dataset, fold.train, True), Pictures(dataset, fold.valid, False)
    return (
        DataLoader(train, batch_size, shuffle=True, drop_last=True, num_workers=workers),
        DataLoader(valid, 2 * batch_size, num_workers=workers),
    )


def train(layout, train_loader, valid_loader, recipe, device):
    """Train from scratch, validating after each epoch, and return the last accuracy."""
    model = Network(layout).to(device)
    optimizer = torch.optim.SGD(
        model.parameters(), recipe.lr, 0.9, weight_decay=recipe.weight_decay
    )
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(
        optimizer, recipe.epochs * len(train_loader)
    )
    for _ in range(recipe.epochs):
        model.train()
        for images, labels in train_loader:
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(images.to(device)), labels.to(device)).backward()
            nn.utils.clip_grad_norm_(model.parameters(), recipe.grad_clip)
            optimizer.step()
            schedule.step()
        model.eval()
        with torch.no_grad():
            right = sum(
                (model(images.to(device)).argmax(dim=1).cpu() == labels).sum().item()
                for images, labels in valid_loader
            )
    return 100 * right / len(valid_loader.dataset)
