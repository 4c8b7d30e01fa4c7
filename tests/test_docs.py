"""The manual's examples at a small size, its links, and its generated reference."""

import re
import runpy
import shlex
import sys
from functools import partial
from pathlib import Path

import pytest
import ray
import typer

import evolve
from cluster import ray_cluster
from commands import run
from evolve.cli import app
from evolve.settings.overrides import known_keys
from training import bert_folder, timm_folder

ROOT = Path(__file__).parents[1]
PAGES = [
    str(path.relative_to(ROOT))
    for path in (ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/**/*.md")))
]
ONE = {"executor": "inline", "stream": "cpu", "workers": 1, "cpus_per_trial": 1}
SMALL = ONE | {"trials": 2, "epochs": 1, "data.limit": 150}
CELLS = {"init_channels": 4, "layers": 3, "network.blocks": 1}
LOCAL = {"executor": "local", "stream": "tpu"}
OFFLINE = {"models": "tiny", "pretrained.resolutions": 32, "max_latency": "1h"}
SCREENING = {"strategy": "screening", "time": "1m", "trials": 1, "data.limit": 150}
TIMED = {"strategy": "timed", "space": "stages", "time": "1m", "trials": 2}
"""What data and a time choose, ended by a count, which a busy machine does not change."""
SIZES = {
    # The first entry that a command contains gives its settings.
    "table:": {},
    "--space pretrained": ONE | OFFLINE | SCREENING,
    "--space text": ONE | SCREENING | {"models": "tiny", "max_latency": "1h"},
    "evolve resume runs/photos": {"trials": 2},
    "--time": ONE | TIMED | {"data.limit": 150},
    "--stream tpu": SMALL | LOCAL | {"trials": 1, "init_channels": 4, "network.nodes": 2},
    "--executor ray": SMALL | CELLS | {"executor": "ray", "trials": 1},
    "thirds:": SMALL | CELLS | {"trials": 14},
    "stacks:": SMALL | {"trials": 5},
    "evolve search": SMALL | CELLS,
    "recipe.yaml": SMALL | {"init_channels": 4},
    "evolve sweep": {"trials": 3, "workers": 1},
    "evolve resume": {"trials": 4},
    "runs/blocks --epochs": {},
    "evolve retrain": {"epochs": 1},
}
ELSEWHERE = {"docs/guides/writing-up.md": "tests/evolve/reporting/test_writing_up.py"}


def blocks(page):
    return re.findall(r"^```(\w*)\n(.*?)^```", (ROOT / page).read_text(), re.S | re.M)


def lines(code):
    return code.replace("\\\n", "").splitlines()


def smaller(line):
    """A command's arguments, with its entry of `SIZES` in place of its own sizes."""
    sizes = next((sizes for part, sizes in SIZES.items() if part in line), {})
    for name in sizes:
        line = re.sub(rf" --{name.replace('_', '-')} \S+", "", line)
    return [*shlex.split(line, comments=True)[1:], *(f"--set={n}={v}" for n, v in sizes.items())]


@pytest.fixture
def follow(here, monkeypatch):
    """Do as a page says, in order, and return the variables that its Python leaves."""
    search, sweep, made = evolve.search, evolve.sweep, {"__name__": "__main__"}

    def small_search(*config, **given):
        return search(
            *config, **given | SMALL | ({"data.limit": None} if "build" in given else CELLS)
        )

    monkeypatch.setitem(vars(evolve), "search", small_search)
    monkeypatch.setitem(vars(evolve), "sweep", lambda *what, **given: sweep(*what, **given | ONE))
    monkeypatch.setitem(vars(evolve), "optimize", partial(evolve.optimize, **ONE))
    monkeypatch.setattr(sys, "path", list(sys.path))

    def shell(line):
        if variable := re.match(r"(\w+)=(\S+) (.*)", line):
            monkeypatch.setenv(variable[1], variable[2])
            line = variable[3]
        program, *words = line.split()
        if program == "python":
            runpy.run_path(*words, run_name="__main__")
        else:
            assert program == "evolve"
            run(*smaller(line))

    def follow(page):
        for language, code in blocks(page):
            if name := re.match(r"# (\S+\.\w+)\n", code):
                Path(name[1]).write_text(code)
            elif language == "csv":
                Path("bench.csv").write_text(code)
            elif language == "python":
                exec(code, made)
            elif language == "sh":
                for line in lines(code):
                    shell(line)
        return made

    yield follow
    for path in here.glob("*.py"):
        sys.modules.pop(path.stem, None)


@pytest.mark.slow
def test_the_readme(follow):
    follow("README.md")
    assert evolve.load_model("model").classes == tuple("0123456789")


@pytest.mark.slow
def test_settings_from_a_file_and_keywords(follow):
    settings = follow("docs/start/configuration.md")["run"].settings
    assert (settings.max_flops, settings.train.lr) == (50e6, 0.1)


@pytest.mark.slow
def test_photos_to_a_deployed_model(follow):
    timm_folder(Path("tiny"), "test_resnet")
    follow("docs/guides/photos.md")
    assert len(Path("predictions.csv").read_text().splitlines()) == 1 + 360
    assert evolve.load("runs/photos").best.metrics["latency_ms"] > 0
    follow("docs/reference/export.md")
    assert "test_acc" in evolve.load("runs/final").best.metrics
    assert runpy.run_path("net/model.py")["CLASSES"][0] == "digit-0"


@pytest.mark.slow
def test_texts_to_a_small_model(follow):
    bert_folder(Path("tiny"))
    follow("docs/guides/text.md")
    assert evolve.load("runs/reviews").best.genome.keys() >= {"depth", "length"}
    assert len(Path("verdicts.csv").read_text().splitlines()) == 1 + 120


@pytest.mark.slow
def test_a_users_own_model_in_both_loops(follow):
    made = follow("docs/guides/own-model.md")
    assert made["model"](made["x"].float()).shape == (442, 1)
    assert made["final"].best.metrics["valid_mae"] < 0.6  # the mean alone scores 0.66
    assert any(trial.inherited for trial in evolve.load("runs/blocks").trials)
    assert Path("blocks-model/model.safetensors").is_file()


@pytest.mark.slow
def test_sweeping_and_steering(follow):
    assert follow("docs/guides/sweeps.md")["run"].checkpoint() == {"epoch": 5}
    assert len(evolve.load("runs/lr").trials) == 4
    best = evolve.load("runs/app").best
    assert best.metrics["val_loss"] == pytest.approx(abs(best.genome["optimizer.lr"] - 0.01))
    follow("docs/guides/steering.md")
    assert len(evolve.status("runs/lr")["enqueued"]) == 1
    assert any(trial.imported for trial in evolve.load("runs/more").trials)


def test_coming_from_another_tool(follow):
    made = follow("docs/guides/coming-from.md")
    assert [len(trial.curves["loss"]) for trial in made["tuned"].trials] == [9] * 8
    assert {trial.state for trial in made["optimized"].trials} == {"complete", "pruned"}


@pytest.mark.slow
def test_a_cluster_and_a_users_own_parts(follow, here, monkeypatch):
    with ray_cluster(here / "cluster", CPU=1) as cluster:
        monkeypatch.setenv("RAY_ADDRESS", cluster.address)
        with ray.init(cluster.address, log_to_driver=False):
            follow("docs/guides/cluster.md")
            made = follow("docs/guides/extending.md")
            assert len(made["tuned"]) == 3 and not made["tuned"].errors
    assert evolve.load("runs/ray").best and made["study"].best_trials

    trials = evolve.load("runs/stacks").trials
    assert {trial.state for trial in trials} == {"complete"}
    assert all(trial.inherited for trial in trials[2:])
    assert {trial.details["transfer"] for trial in trials[2:]} == {"traced"}

    trials = evolve.load("runs/thirds").trials
    assert {(t.epochs, t.lineage_epochs) for t in trials} == {(1, 1), (2, 3), (6, 9)}
    for trial in (trial for trial in trials if trial.generation):
        rung = [t for t in trials[: trial.id] if t.generation == trial.generation - 1]
        scores = sorted((t.metrics["valid_acc"] for t in rung), reverse=True)
        assert trials[trial.donor].metrics["valid_acc"] >= scores[len(rung) // 3 - 1]
        assert (trial.start_mode, trial.genome) == ("continue", trials[trial.donor].genome)


@pytest.mark.slow
def test_spaces(follow):
    follow("docs/reference/spaces.md")
    assert "<svg" in Path("nsganet.svg").read_text()
    assert "train.lr" in evolve.load("runs/joint").best.genome
    assert len(evolve.load("runs/table").trials) == 3


def test_population_based_training(follow):
    found = follow("docs/reference/strategies.md")["run"]
    assert [past.generation for past in found.schedule()] == [0, 1, 2]


@pytest.mark.slow
def test_xla_on_the_cpu(follow):
    follow("docs/reference/devices.md")
    assert evolve.load("runs/xla").best.details["device"] == "xla:CPU"


def test_the_guides_can_be_followed_in_one_folder():
    outputs = r'(?:--out |out="|export\(\w+, ")([\w./-]+)'
    pages = [page for page in PAGES if page == "README.md" or "guides" in page]
    codes = [code for page in pages for kind, code in blocks(page) if kind in ("sh", "python")]
    names = re.findall(outputs, "".join(codes))
    assert len(names) == len(set(names)) > 10


@pytest.mark.parametrize("page", PAGES)
def test_a_page_with_examples_is_followed(page):
    runnable = {"sh", "python"} & {language for language, _ in blocks(page)}
    test = (ROOT / ELSEWHERE.get(page, __file__)).read_text()
    assert not runnable or f'"{page}")' in test


@pytest.mark.parametrize("page", PAGES)
def test_what_is_not_run_names_real_flags_and_files(page):
    commands = typer.main.get_command(app).commands
    for code in (code for language, code in blocks(page) if language == "console"):
        for name, rest in re.findall(r"\sevolve (\w+)(.*)", "\n".join(lines(code))):
            flags = {flag for parameter in commands[name].params for flag in parameter.opts}
            assert set(re.findall(r"--[\w-]+", rest)) <= flags
            assert set(re.findall(r"--set ([\w.]+)", rest)) <= set(known_keys())
    text = (ROOT / page).read_text()
    for path in re.findall(r"experiments/[\w./]*", text):
        assert (ROOT / path).exists(), path
    for target in re.findall(r"`make (\w+)", text):
        assert f"\n{target}:" in (ROOT / "Makefile").read_text()


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    page = ROOT / page
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]


def test_the_reference_is_current():
    for path, text in runpy.run_path(ROOT / "docs/generate.py")["pages"]():
        assert path.read_text("utf-8") == text, "Run `make docs`, and commit the result."
