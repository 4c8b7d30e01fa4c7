"""`--format python`: a model.py that needs only torch and safetensors."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from sklearn.datasets import load_digits

import evolve
from commands import refused, run
from evolve.core import DataInfo
from evolve.core.problem import Problem
from evolve.settings.components import make_space
from evolve.settings.overrides import Overrides
from evolve_spaces.macro import MacroSpace
from evolve_trainers.export.card import ModelCard
from evolve_trainers.export.model import Classifier
from evolve_trainers.export.python import python_files
from training import Dense, timm_folder

CLASSES = ['"""', "{x}\\", "a\nb"]
BARE = """
import importlib.metadata, json, re, runpy, sys

def needs(name):
    required = [r for r in importlib.metadata.requires(name) or () if "extra ==" not in r]
    names = {re.match(r"[\\w-]+", r)[0].lower() for r in required if ";" not in r}
    return {name}.union(*map(needs, names))

installed = {"torchgen", "functorch", *sys.stdlib_module_names, *needs("torch"), "safetensors"}

class Bare:
    def find_spec(self, name, path=None, target=None):
        if path is None and name.replace("_", "-") not in installed and name not in installed:
            if not name.startswith("_sysconfigdata"):
                raise ModuleNotFoundError(name, name=name)

sys.meta_path.insert(0, Bare())
for absent in ("evolve", "evolve_spaces", "numpy", "timm"):
    try:
        __import__(absent)
    except ImportError:
        continue
    sys.exit(f"{absent} can be imported")

import torch
found = {}
for folder in sys.argv[2:]:
    module = runpy.run_path(f"{folder}/model.py")
    found[folder] = module["CLASSES"], module["load"]()(torch.load(sys.argv[1])).tolist()
print(json.dumps(found))
"""


def search(out, **settings):
    digits = load_digits(n_class=3)
    pixels = np.kron(digits.images[:60] * 15, np.ones((2, 2)))[:, :15, :13].astype(np.uint8)
    dataset = [(image, CLASSES[label]) for image, label in zip(pixels, digits.target, strict=False)]
    base = {"dataset": dataset, "batch_size": 12, "epochs": 1, "trials": 1, "stream": "cpu"}
    evolve.search(base | settings, executor="inline", workers=1, out=out, quiet=True)


IMAGES = torch.rand(3, 1, 15, 13, generator=torch.Generator().manual_seed(0))


@pytest.mark.slow
def test_the_logits_are_the_same_with_only_torch_and_safetensors(here):
    cells = {"init_channels": 4, "layers": 3, "network.auxiliary": True, "start_from": "nsganet"}
    spaces = {"micro": cells, "macro": {"init_channels": 4}, "stages": {"start_from": "resnet8"}}
    for space, settings in spaces.items():
        search(f"runs/{space}", space=space, **settings)
        run("export", f"runs/{space}", "--format", "python", "--out", space)
        run("export", f"runs/{space}", "--out", f"{space}-plain")
        names = {path.name for path in Path(space).iterdir()}
        assert names == {"model.py", "model.safetensors", "README.md"}
        assert len(Path(space, "model.py").read_text().splitlines()) < 240
    torch.save(IMAGES, "images.pt")
    printed = subprocess.check_output([sys.executable, "-I", "-c", BARE, "images.pt", *spaces])
    for space, (classes, logits) in json.loads(printed).items():
        model = evolve.load_model(f"{space}-plain")
        assert tuple(classes) == model.classes == tuple(sorted(CLASSES))
        torch.testing.assert_close(torch.tensor(logits), model(IMAGES), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("name", ["micro", "macro", "stages"])
@pytest.mark.parametrize("size", [(16, 16), (19, 25)])
def test_any_genome_is_written_as_the_network_that_it_builds(name, size):
    small = {} if name == "stages" else {"init_channels": 3, "layers": 4}
    settings = Overrides().add({"space": name, **small}).settings({})
    data = DataInfo("", 2, *size, mean=(100.0, 120.0), std=(60.0, 50.0))
    space, rng = make_space(settings, data), np.random.default_rng(0)
    for _ in range(8 if name == "stages" else 3):
        genome = Problem(space).sample(rng)
        card = ModelCard(
            evolve="",
            run="",
            trial=0,
            metrics={},
            inputs="images",
            data=data,
            space=name,
            genome=genome,
            network=settings.network,
            pretrained=settings.pretrained,
        )
        model, images = Classifier(space.build(genome), card).eval(), torch.rand(4, 2, *size)
        module = {"__file__": "model.py"}
        exec(python_files(space.source(genome), model)["model.py"], module)
        written = module["network"]()
        written.load_state_dict(model.network.state_dict())
        # In training, since fresh norms would let every network's output fade to its bias.
        expected = model.train()(images)
        logits = written(module["Standardise"]()(images))
        torch.testing.assert_close(logits, expected, rtol=1e-3, atol=1e-3)


@pytest.mark.slow
def test_a_timm_model_needs_only_timm_more(here):
    models = {"models": timm_folder(here / "b", "test_resnet"), "pretrained.resolutions": 24}
    search("r", space="pretrained", **models)
    evolve.export("r", "m", format="python")
    evolve.export("r", "plain")
    module, text = {"__file__": "m/model.py"}, Path("m/model.py").read_text()
    exec(text, module)
    assert "evolve" not in text
    expected = evolve.load_model("plain")(IMAGES)
    torch.testing.assert_close(module["load"]()(IMAGES), expected, rtol=1e-4, atol=1e-5)


class Altered(MacroSpace):
    def build(self, genome):
        network = super().build(genome)
        network.classifier.append(torch.nn.Softmax(dim=1))
        return network


def test_a_network_that_cannot_be_written_is_refused(here, monkeypatch):
    monkeypatch.setitem(sys.modules, Altered.__module__, type(sys)("spaces"))
    sys.modules[Altered.__module__].Altered = Altered
    for space, message in ((Dense, "micro, macro and stages"), (Altered, "another network")):
        search(space.__name__, space=space)
        assert message in refused("export", space.__name__, "--format", "python", "--out", "m")
        assert not Path("m").exists()
