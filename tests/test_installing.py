"""evolve as users install it: outside the checkout, beside folders named like its own."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from training import TINY_FLAGS

ROOT = Path(__file__).parents[1]
SOURCES = ("pyproject.toml", "README.md", ".gitignore", "evolve", "search_spaces", "trainers")


def call(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.slow
def test_a_wheel_built_from_a_git_url_runs_beside_a_users_trainers_folder(here):
    Path("clone").mkdir()
    for name in SOURCES:
        (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, f"clone/{name}")
    git = ("git", "-C", "clone", "-c", "user.name=test", "-c", "user.email=test@example.com")
    for step in ("init", "add .", "commit -m all"):
        call(*git, *step.split())
    pip, offline = (
        (sys.executable, "-m", "pip"),
        ("--no-deps", "--no-index", "--no-build-isolation"),
    )
    call(*pip, "wheel", *offline, "--wheel-dir", "dist", f"git+{(here / 'clone').as_uri()}")
    call(*pip, "install", *offline, "--target", "site", *Path("dist").glob("*.whl"))
    typed = {marker.parent.name for marker in Path("site").glob("*/py.typed")}
    assert typed == {"evolve", "evolve_spaces", "evolve_trainers"}

    for name in ("trainers", "search_spaces"):
        Path("project", name).mkdir(parents=True)
        Path("project", name, "__init__.py").write_text("raise SystemExit('not evolve\\'s')")
    options = {"cwd": "project", "env": os.environ | {"PYTHONPATH": str(here / "site")}}
    where = "import evolve, evolve_trainers; print(evolve.__file__, evolve_trainers.__file__)"
    assert call(sys.executable, "-c", where, **options).count(str(here / "site")) == 2
    command = here / "site" / "bin" / "evolve"
    call(command, "search", *TINY_FLAGS, "--trials", "1", "--out", "r", **options)
    rows = json.loads(call(command, "leaderboard", "r", "--format", "json", **options))
    assert [row["state"] for row in rows] == ["complete"]
