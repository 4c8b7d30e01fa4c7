"""A micro network and its training as they are commonly written: the baseline.

fp32, NCHW, a ReLU in each branch, torch's own convolutions, and a DataLoader that transforms one
image at a time. The layers, and so the FLOPs, are those of evolve's network for the same genome.
"""

import joblib
import torch
from PIL import Image
from torch import nn
from torch.utils.data import DataLoader
from torchvision import transforms

from evolve_trainers import data
from evolve_trainers.data.arrays import resized
from evolve_trainers.training.schedule import Schedule


def rectified(layers):
    return nn.Sequential(nn.ReLU(), *layers)


class Cell(nn.Module):
    """One of evolve's cells, with the ReLUs that it shares put back into each branch."""

    def __init__(self, cell):
        super().__init__()
        self.sources, self.outputs = cell.sources, cell.outputs
        self.prepare = nn.ModuleList(map(rectified, cell.prepare))
        self.branches = nn.ModuleList(
            rectified(branch) if rectifies else branch
            for branch, rectifies in zip(cell.branches, cell.rectifies, strict=True)
        )

    def forward(self, before_last, last):
        states = [self.prepare[0](before_last), self.prepare[1](last)]
        for index in range(0, len(self.branches), 2):
            left, right = (self.branches[n](states[self.sources[n]]) for n in (index, index + 1))
            states.append(left + right)
        return torch.cat([states[state] for state in self.outputs], dim=1)


class Network(nn.Module):
    def __init__(self, network):
        super().__init__()
        self.stem, self.classifier = network.stem, network.classifier
        self.cells = nn.ModuleList(map(Cell, network.cells))

    def forward(self, images):
        before_last = last = self.stem(images)
        for cell in self.cells:
            before_last, last = last, cell(before_last, last)
        return self.classifier(last.mean(dim=(2, 3)))


class Pictures(torch.utils.data.Dataset):
    def __init__(self, dataset, rows, augmented):
        info = dataset.info
        size = (info.height, info.width)
        pixels = resized(dataset.images.pixels[rows], info)
        self.images = [Image.fromarray(image.squeeze()) for image in pixels]
        self.labels = dataset.images.labels[rows]
        steps = [transforms.RandomCrop(size, padding=dataset.crop)] if augmented else []
        steps += [transforms.RandomHorizontalFlip()] if augmented and dataset.flip else []
        scale = transforms.Normalize([m / 255 for m in info.mean], [s / 255 for s in info.std])
        self.transform = transforms.Compose([*steps, transforms.ToTensor(), scale])

    def __len__(self):
        return len(self.images)

    def __getitem__(self, index):
        return self.transform(self.images[index]), self.labels[index]


class Trainer:
    """Trains one network at a time, on all cores or on the GPU."""

    def __init__(self, workload):
        self.space, self.recipe = workload.space, workload.settings.train
        self.device = "cuda" if workload.settings.stream == "gpu" else "cpu"
        torch.set_num_threads(joblib.cpu_count())
        torch.backends.cudnn.benchmark = True
        dataset, size = data.load(workload.settings), self.recipe.batch_size
        fold = dataset.folds[0]
        # On a CPU, the loader's processes would take the cores from the training.
        workers = {"num_workers": 4, "persistent_workers": True} if self.device == "cuda" else {}
        self.train_loader = DataLoader(
            Pictures(dataset, fold.train, True), size, shuffle=True, drop_last=True, **workers
        )
        self.valid_loader = DataLoader(Pictures(dataset, fold.valid, False), 2 * size, **workers)

    def network(self, genome, seed):
        torch.manual_seed(seed)
        return Network(self.space.build(genome))

    def train(self, model, start=None):
        """Train with a cosine schedule, and return the validation accuracy."""
        recipe, device = self.recipe, self.device
        model.to(device)
        optimizer = torch.optim.SGD(
            model.parameters(), recipe.lr, 0.9, weight_decay=recipe.weight_decay
        )
        rates = Schedule.of(recipe, recipe.epochs * len(self.train_loader), start)
        schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda n: rates.lr(n) / recipe.lr)
        for _ in range(recipe.epochs):
            for images, labels in self.train_loader:
                optimizer.zero_grad()
                nn.functional.cross_entropy(model(images.to(device)), labels.to(device)).backward()
                nn.utils.clip_grad_norm_(model.parameters(), recipe.grad_clip)
                optimizer.step()
                schedule.step()
        model.eval()
        with torch.no_grad():
            right = sum(
                (model(images.to(device)).argmax(dim=1).cpu() == labels).sum().item()
                for images, labels in self.valid_loader
            )
        return 100 * right / len(self.valid_loader.dataset)
