"""Capturing a step, with a tape of operators in the place of a CUDA graph."""

import gc
import weakref

import pytest
import torch
from torch import nn

from commands import refused
from evolve.errors import RunError
from evolve_trainers.training import capture
from evolve_trainers.training.engine import Engine
from tape import Tape
from training import STAGES, TINY_FLAGS, Dense, Rig, digits_folder

SMALL = {"width": 16}
AUGMENTED = {"crop": 1, "flip": True, "cutout": 2, "mixup": 0.4}


def same(first, second):
    torch.testing.assert_close(first.tensors(), second.tensors(), rtol=0, atol=0)
    assert first.reports == second.reports


def both_ways(rig, genes=SMALL):
    """Trained eagerly, and then on a device that has graphs."""
    device = rig.trainer.factory.device
    device.capture = None
    eager = rig.train(genes)
    device.capture = Tape
    return eager, rig.train(genes)


@pytest.fixture
def unchecked(monkeypatch):
    """Every step after the second is a replay, and nothing falls back on eager ones."""

    def replay_only(self, live, inputs, seed):
        self._replay(inputs, seed)
        return live

    def never(self, reason):
        raise RuntimeError(reason)

    monkeypatch.setattr(capture.Stepper, "_checked", replay_only)
    monkeypatch.setattr(capture.Stepper, "_give_up", never)
    monkeypatch.setattr(capture.Stepper, "_watched", capture.Stepper._eager)
    monkeypatch.setattr(capture.Stepper, "review", lambda self: None)


@pytest.mark.parametrize("optimizer", ["sgd", "adamw", "muon"])
@pytest.mark.parametrize("schedule", ["cosine", "linear", "step", "plateau", "constant"])
def test_replays_give_eager_trainings_weights(tmp_path, unchecked, optimizer, schedule):
    recipe = AUGMENTED | {"optimizer": optimizer, "schedule": schedule, "warmup": 0.4}
    recipe |= {"patience": 1, "lr": 2 if schedule == "plateau" else 0.05}
    eager, replayed = both_ways(Rig(tmp_path, space=Dense, epochs=3, train=recipe))
    assert (eager.outcome.details["step"], replayed.outcome.details["step"]) == (
        "eager",
        "captured",
    )
    same(eager, replayed)


RECIPES = {
    **{name: {"train": {name: value}} for name, value in AUGMENTED.items()},
    "losses": {"train": {"label_smoothing": 0.1, "focal_gamma": 1.5, "momentum": 0}},
    "passes": {"train": {"accumulate": 3, "grad_clip": 0.1}, "max_weight": 0.2},
    "bf16": {"train": {"precision": "bf16"}},
    "fp16": {"train": {"precision": "fp16", "optimizer": "adamw"}},
    "fp16-muon": {"train": {"precision": "fp16", "optimizer": "muon"}},
    "cached": {"train": {"frozen": 0.4}},
    "micro": {"space": "micro", "network.auxiliary": True, "train": AUGMENTED | {"drop_path": 0.3}},
    "macro": {"space": "macro"},
    "stages": {"base": STAGES, "space": "stages", "train": AUGMENTED | {"optimizer": "muon"}},
}


@pytest.mark.parametrize("name", RECIPES)
def test_every_part_of_the_recipe_can_be_replayed(tmp_path, unchecked, name):
    eager, replayed = both_ways(Rig(tmp_path, **{"space": Dense} | RECIPES[name]))
    assert replayed.outcome.details["step"] == "captured"
    same(eager, replayed)


def test_a_learning_rate_that_is_a_python_number_would_be_caught(tmp_path, unchecked, monkeypatch):
    def set_rate(self, lr):
        for group in self._optimizer.param_groups:
            group["lr"] = lr

    monkeypatch.setattr(Engine, "set_rate", set_rate)
    rig = Rig(tmp_path, space=Dense)
    rig.trainer.factory.task.resident = False
    with pytest.raises(AssertionError, match="not equal"):
        same(*both_ways(rig))


class Odd(nn.Module):
    """Does one thing that a graph cannot repeat."""

    def __init__(self, habit):
        super().__init__()
        self.habit, self.calls, self.seen, self.share = habit, 0, [], 0.0
        self.hidden, self.head = nn.Linear(64, 16), nn.Linear(16, 10)
        self.register_buffer("mean", torch.zeros(16))

    def set_progress(self, share):
        self.share = share

    def forward(self, images):
        x = self.hidden(images.flatten(1))
        match self.habit if self.training else None:
            case "branches":
                x = x / 2 if x.mean() > 0 else x
            case "masks":
                x = x - x[x > 0].mean()
            case "assigns":
                x = x.clone()
                x[x > 0] = x.detach().mean()
            case "solves":
                x = torch.linalg.solve(2 * torch.eye(16), x.T).T
            case "lists":
                x = x - x.mean().tolist()
            case "counts":
                self.calls += 1
                x = x / 2 if self.calls > 6 else x
            case "rebinds":
                self.mean = self.mean + x.detach().mean(0)
            case "hides":
                x = x * next(SCALES)
            case "anneals":
                x = x * (2 - self.share)
        return self.head(x.tanh())


class Odds(Dense):
    def build(self, genome):
        return Odd(genome.get("habit"))


SCALES = None


def test_a_host_read_would_be_caught(tmp_path, unchecked):
    with pytest.raises(RuntimeError, match="the host read a tensor"):
        both_ways(Rig(tmp_path, space=Odds), {"habit": "branches"})


@pytest.mark.parametrize(
    ("habit", "reason"),
    [
        ("branches", "the host takes part in it, by aten._local_scalar_dense"),
        ("masks", "the host takes part in it, by aten.index"),
        ("assigns", "the host takes part in it, by aten.index_put_"),
        ("solves", "the host takes part in it, by aten._linalg_check_errors"),
        ("lists", "capturing raised 'the host read a tensor by tolist'"),
        ("counts", "the model sets calls as it runs"),
        ("rebinds", "the model sets mean as it runs"),
    ],
)
def test_a_model_that_cannot_be_captured_trains_eagerly_and_the_record_says_why(
    tmp_path, habit, reason
):
    rig = Rig(tmp_path, space=Odds)
    eager, other = both_ways(rig, {"habit": habit})
    assert other.outcome.details["step"] == "eager"
    assert other.outcome.details["not_captured"] == reason
    same(eager, other)
    with pytest.raises(RunError, match="the step cannot be captured"):
        rig.train({"habit": habit, "train.capture": "always"})


def test_the_check_finds_a_frozen_number_that_nothing_else_shows(tmp_path, monkeypatch):
    monkeypatch.setitem(globals(), "SCALES", iter(1 + n / 2 for n in range(1000)))
    details = both_ways(Rig(tmp_path, space=Odds), {"habit": "hides"})[1].outcome.details
    assert details["step"] == "eager"
    assert details["not_captured"] == "a replayed step and an eager one differ in the loss"


@pytest.mark.parametrize(
    ("settings", "genes"),
    [
        ({"space": "micro", "train": AUGMENTED | {"drop_path": 0.3}}, {}),
        ({"space": "micro", "train": {"freeze_alpha": 0.3, "optimizer": "muon"}}, {}),
        ({"space": Odds}, {"habit": "anneals"}),
        ({"space": Dense, "train": {"freeze_alpha": 0.3, "precision": "bf16"}}, SMALL),
        ({"space": Dense, "train": {"optimizer": "adamw", "precision": "fp16"}}, SMALL),
    ],
    ids=["micro", "micro-freezing", "python-state", "freezing", "fp16"],
)
def test_a_checked_capture_changes_no_weight_and_follows_changes_between_epochs(
    tmp_path, settings, genes
):
    rig = Rig(tmp_path, epochs=3, batch_size=16, **settings)
    eager, captured = both_ways(rig, genes)
    assert captured.outcome.details["step"] == "captured"
    same(eager, captured)
    first = rig.train(genes, leave_at=14)
    resumed = rig.train(genes, checkpoint=first.checkpoint)
    torch.testing.assert_close(resumed.tensors(), eager.tensors(), rtol=0, atol=0)
    assert rig.train(genes | {"train.capture": "never"}).outcome.details["step"] == "eager"


def test_images_that_the_host_feeds_are_captured_too(tmp_path):
    rig = Rig(tmp_path, space=Dense, dataset=digits_folder(tmp_path / "d", train=30), batch_size=16)
    rig.trainer.factory.task.resident = False
    eager, captured = both_ways(rig)
    assert captured.outcome.details["step"] == "captured"
    same(eager, captured)


def test_a_replayed_step_and_its_validation_take_nothing_from_the_host(tmp_path, monkeypatch):
    rig = Rig(tmp_path, base=STAGES, epochs=1, batch_size=8, train=AUGMENTED)
    factory, genome = rig.trainer.factory, rig.plan.problem.parse("resnet8")
    eager = factory.start(factory.network(genome, 0), factory.recipe(genome), seed=0)
    while not eager.finished:
        eager.step()
    expected, factory.device.capture = eager.evaluate(), Tape
    training = factory.start(factory.network(genome, 0), factory.recipe(genome), seed=0)
    for _ in range(2):
        training.step()
    assert training.evaluate() != expected
    monkeypatch.delattr(type(factory.device), "send")
    monkeypatch.delattr(Engine, "set_rate")
    monkeypatch.delattr(Engine, "forward")
    while not training.finished:
        training.step()
    assert training.evaluate() == expected


@pytest.mark.parametrize("settings", [{}, {"train.accumulate": 2}, {"batch_size": 500}])
def test_where_shapes_are_planned_validation_has_only_trainings_shape(tmp_path, settings):
    rig, shapes = Rig(tmp_path, space=Dense, **settings), set()
    usual = rig.train(SMALL).outcome.metrics
    rig.trainer.factory.device.plans_shapes = True

    def note(module, inputs):
        if isinstance(module, nn.Flatten):
            shapes.add(inputs[0].shape)

    with nn.modules.module.register_module_forward_pre_hook(note):
        assert rig.train(SMALL).outcome.metrics == pytest.approx(usual)
    assert len(shapes) == 1


def test_the_graphs_of_a_step_and_of_validation_are_freed_before_either_is_captured_anew(tmp_path):
    alive, seen = weakref.WeakSet(), []

    def capture(function):
        gc.collect()
        seen.append(len(alive))
        alive.add(graph := Tape(function))
        return graph

    rig = Rig(tmp_path, epochs=2, train={"freeze_alpha": 0.3})
    rig.trainer.factory.device.capture = capture
    rig.train()
    assert seen == [0, 1, 0, 1]


class Tied(nn.Module):
    """Uses one weight both through autocast and outside it."""

    def __init__(self):
        super().__init__()
        self.first, self.norm = nn.Linear(64, 16), nn.BatchNorm1d(16)
        self.exact, self.unused = nn.Linear(16, 10), nn.Linear(2, 2)

    def forward(self, images):
        x = self.norm(self.first(images.flatten(1)))
        with torch.autocast("cpu", enabled=False):
            return self.exact(x.float()) + self.first.bias[:10]


class Tieds(Dense):
    def build(self, genome):
        return Tied()


@pytest.mark.parametrize("space", ["micro", Tieds])
def test_casting_and_counting_all_at_once_changes_nothing(tmp_path, monkeypatch, space):
    rig = Rig(tmp_path, space=space, train={"precision": "bf16", "accumulate": 2})
    batched = rig.train()
    monkeypatch.setattr(Engine, "parallel", True)
    same(batched, rig.train())
    assert {int(t) for name, t in batched.tensors().items() if "num_batches" in name} == {16}


def test_a_step_casts_no_weight_and_updates_no_tensor_by_itself(tmp_path):
    def operators(layers):
        factory = Rig(tmp_path, layers=layers, train={"precision": "bf16"}).trainer.factory
        genome = factory.space.parse("3,0,0,1, 5,2,2,0,  1,0,8,1, 2,1,4,2")
        training = factory.start(factory.network(genome, 0), factory.recipe(genome), seed=0)
        training.step()
        names = [call[0].overloadpacket.__name__ for call in Tape(training.step).calls]
        return [names.count(name) for name in ("convolution", "_to_copy", "add_", "mul_")]

    shallow, deep = operators(3), operators(6)
    assert deep[0] > shallow[0]
    assert deep[1:] == shallow[1:]


def test_capture_is_refused_where_it_cannot_be_had(here):
    assert "needs --stream gpu" in refused("search", *TINY_FLAGS, "--set", "train.capture=always")
