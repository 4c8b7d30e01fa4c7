"""The built-in trainer, driven without a controller, and small data and models for it."""

from dataclasses import dataclass

import numpy as np
import safetensors.torch
import torch
from sklearn.datasets import load_digits
from torch import nn

import evolve
from evolve.blobs import FolderStore
from evolve.core import Job, Ordered, Start
from evolve.core.job import Placement, Preempted
from evolve.executors import Setup
from evolve.executors.context import JobContext
from evolve.executors.events import Checkpointed, Reported
from evolve.settings.overrides import Overrides
from evolve.workflows.dispatch import make_plan
from evolve_spaces.module import ModuleSpace
from evolve_trainers.trainer import NetworkTrainer

TINY = {
    "init_channels": 4,
    "layers": 3,
    "network.blocks": 2,
    "data.limit": 163,
    "batch_size": 32,
    "epochs": 2,
    "stream": "cpu",
    "cpus_per_trial": 1,
}
"""Four steps an epoch, and an odd number of validation images."""
TINY_FLAGS = [part for name, value in TINY.items() for part in ("--set", f"{name}={value}")]
_CELLS = ("init_channels", "layers", "network.blocks")
STAGES = {name: value for name, value in TINY.items() if name not in _CELLS} | {"space": "stages"}
CELLS = "3,0,0,1, 5,2,2,0,  1,0,8,1, 2,1,4,2"


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.linear, self.norm = nn.Linear(width, width, bias=False), nn.BatchNorm1d(width)

    def forward(self, x):
        return x + torch.tanh(self.norm(self.linear(x)))


class Dense(ModuleSpace):
    """Smooth, so that rounding cannot flip a ReLU. At width 384 ZeRO-3 shards its tensors."""

    genes = (Ordered("width", (16, 24, 384)),)

    def build(self, genome):
        width, pixels = genome["width"], self.data.channels * self.data.height * self.data.width
        blocks = [Block(width) for _ in range(3)]
        head = nn.Linear(width, len(self.data.classes))
        return nn.Sequential(nn.Flatten(), nn.Linear(pixels, width), *blocks, head)


@dataclass
class Trained:
    job: Job
    outcome: object
    reports: list
    blobs: dict
    checkpoint: object
    store: FolderStore

    def tensors(self, name="weights"):
        return safetensors.torch.load(self.store.get(self.blobs[name]))

    def start(self, mode="inherit"):
        return Start(self.job.trial, self.job.genome, self.blobs, mode)


class Interrupted(JobContext):
    """Is told to leave before its step number `steps`."""

    steps = None

    @property
    def checkpoint_due(self):
        self.leaving = self.steps == 0
        self.steps = self.steps and self.steps - 1
        return self.leaving


class Rig:
    """One worker's trainer, in this process."""

    def __init__(self, folder, placement=None, base=TINY, **settings):
        self.plan = make_plan(Overrides().add(base | settings))
        self.placement = placement or Placement(self.plan.settings.stream)
        self.setup = Setup(self.plan.workload, None, FolderStore(folder / "blobs"), folder)
        self.trainer = NetworkTrainer()
        self.trainer.prepare(self.plan.workload, self.placement)
        self.genome = self.plan.problem.sample(np.random.default_rng(0))

    def train(self, genes=None, leave_at=None, trial=0, seed=5, **more):
        attempt = len(self.setup.store.names())
        job = Job(trial, attempt, self.genome | (genes or {}), seed=seed, **more)
        events, outcome = [], None
        context = Interrupted(job, self.setup, self.placement, events.append)
        context.steps = leave_at
        try:
            outcome = self.trainer.train(job, context)
        except Preempted:
            assert leave_at is not None
        context.flush()
        reports = [event.metrics for event in events if isinstance(event, Reported)]
        saved = [event.blob for event in events if isinstance(event, Checkpointed)]
        checkpoint = saved[-1] if saved else None
        return Trained(job, outcome, reports, context.saved, checkpoint, self.setup.store)


def train(out, stream, **settings):
    base = TINY | {"stream": stream, "workers": 1, "strategy": "random", "keep_blobs": "all"}
    base |= {"dataset": "digits", "preset": "quick"} if stream == "gpu" else {}
    base |= {"train.precision": "fp32", "trials": 1, "start_from": [CELLS], "train.lr": 0.005}
    done = evolve.search(base | settings, out=out)
    assert {trial.state for trial in done.trials} == {"complete"}
    return done


def weights_of(run, trial=0):
    return safetensors.torch.load(run.store.get(run.trials[trial].blobs["weights"]))


def digits_folder(root, names=("zero", "one", "two"), **counts):
    """Class folders of 16×16 PNGs, with this many of each class for each named split."""
    from PIL import Image

    digits, used = load_digits(), 0
    for split, count in counts.items():
        for label, name in enumerate(names):
            (root / split / name).mkdir(parents=True)
            for number, pixels in enumerate(digits.images[digits.target == label][used:][:count]):
                image = Image.fromarray((pixels * 15).astype(np.uint8)).resize((16, 16))
                image.save(root / split / name / f"{number}.png")
        used += count
    return root


def timm_folder(folder, architecture):
    """A model of random weights, as timm publishes one."""
    import timm

    torch.manual_seed(0)
    model = timm.create_model(architecture)
    timm.models.save_for_hf(model, folder, safe_serialization=True)
    return str(folder)


def vit_folder(folder):
    """A ViT of random weights, as transformers publishes one."""
    import transformers

    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 2}
    config = transformers.ViTConfig(**sizes, num_hidden_layers=4, image_size=32, patch_size=8)
    transformers.ViTForImageClassification(config).save_pretrained(folder)
    (folder / "preprocessor_config.json").write_text(
        '{"do_normalize": true, "image_mean": [0.4, 0.5, 0.6], "image_std": [0.1, 0.2, 0.3],'
        ' "resample": 2, "size": 32}'
    )
    return str(folder)


WORDS = ("good", "fine", "bad", "poor", "the", "film", "was", "very")


def bert_folder(folder):
    """A BERT of random weights that knows WORDS."""
    import transformers

    torch.manual_seed(0)
    vocabulary = {word: n for n, word in enumerate(("[PAD]", "[UNK]", "[CLS]", "[SEP]", *WORDS))}
    transformers.BertTokenizer(vocab=vocabulary).save_pretrained(folder)
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 2}
    calm = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
    config = transformers.BertConfig(vocab_size=16, num_hidden_layers=2, **sizes, **calm)
    transformers.BertModel(config).save_pretrained(folder)
    return str(folder)


def reviews(count=120):
    """Texts of uneven length, each with one word that gives its label."""
    rng = np.random.default_rng(0)
    return [
        (" ".join([*rng.choice(WORDS[4:], n % 5), WORDS[n % 4]]), "yes" if n % 4 < 2 else "no")
        for n in range(count)
    ]
