from contextlib import contextmanager

import pytest

import evolve
from browser import chromium, visit
from commands import run
from pages import TOY


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture(scope="module")
def toy(tmp_path_factory):
    out = str(tmp_path_factory.mktemp("toy") / "bred")
    return evolve.search(**TOY, strategy="nsga2", trials=40, evolution={"population": 6}, out=out)


@pytest.fixture
def report(browser, here):
    @contextmanager
    def report(*runs, **options):
        run("report", *runs)
        with visit(browser, "report.html", **options) as page:
            yield page

    return report
