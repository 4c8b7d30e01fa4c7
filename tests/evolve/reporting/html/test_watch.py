"""`evolve watch`, and seeds in the report."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
import requests

import evolve
from commands import refused, run, until
from evolve.reporting.html.server import ReportServer
from pages import TOY, drawn, ids, shows, traces
from records import done, write_run


@contextmanager
def watching(folder):
    with ReportServer(str(folder), 0) as server:
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        try:
            yield server
        finally:
            server.shutdown()


def test_it_only_reads_and_answers_only_to_its_own_name(toy):
    def files():
        return {path: path.stat().st_mtime_ns for path in toy.folder.rglob("*")}

    before, session = files(), requests.Session()
    session.trust_env = False
    with watching(toy.folder) as server:
        assert server.socket.getsockname()[0] == "127.0.0.1"
        for host, code in (("localhost:9", 200), ("other.test", 403), ("localhost.test", 403)):
            assert session.get(server.url, headers={"Host": host}).status_code == code
        assert session.get(server.url.replace("/?", "/study.journal?")).status_code == 404
        assert session.post(server.url).status_code == 501
        assert "another --port" in refused("watch", toy.folder, "--port", server.server_port)
    assert files() == before


def test_watch_shows_nothing_without_the_token_that_it_printed(here):
    write_run("run", ["loss:min"], [done({}, {}, state="failed", error="a private error")])
    session = requests.Session()
    session.trust_env = False
    with watching("run") as server, watching("run") as other:
        home = f"http://127.0.0.1:{server.server_port}/"
        for path in ("", "data"):
            assert "a private error" in session.get(f"{home}{path}?token={server.token}").text
            for query in ("", "?token=", "?token=é", f"?token={other.token}"):
                answer = session.get(home + path + query)
                assert answer.status_code == 403 and "address that evolve watch" in answer.text
                assert "private" not in answer.text and server.token not in answer.text


@pytest.mark.slow
def test_the_page_follows_the_run_and_keeps_the_selection(browser, here):
    turns = threading.Semaphore(3 * 3 + 2)

    def train(config, trial):
        for step in (1, 2, 3):
            turns.acquire()
            trial.report(loss=config["x"] + 1 / step)

    def running():
        return [t["y"] for t in traces(drawn(page, "curves")) if t.get("name") == "running"]

    sweep = {"parameters": {"x": {"values": [5, 4, 3, 2, 1]}}, "metric": {"name": "loss"}}
    sweep |= {"method": "grid", "executor": "inline", "out": "r", "quiet": True}
    page, faults = browser.new_page(), []
    page.on("pageerror", lambda error: faults.append(error.stack))
    page.on("console", lambda said: said.type == "error" and faults.append(said.text))
    with ThreadPoolExecutor(1) as pool:
        pool.submit(evolve.sweep, train, **sweep)
        try:
            until(
                lambda: (
                    Path("r/status.json").exists() and "2.5" in Path("r/status.json").read_text()
                )
            )
            with watching("r") as server:
                page.goto(server.url)
                assert running() == [[3, 2.5, None]]
                page.locator("#leaderboard tbody tr").nth(1).click()
                shows(page, 1)
                page.get_by_label("Filter").fill("id>0")
                page.evaluate("window.notReloaded = true")

                turns.release(3)
                until(lambda: ids(page) == [3, 2, 1, 4] and running() == [[2, 1.5, None]], 60)
                shows(page, 1)
                assert page.evaluate("[notReloaded, document.activeElement.value]") == [
                    True,
                    "id>0",
                ]
                page.close()
        finally:
            turns.release(100)
    assert not faults


@pytest.mark.slow
def test_the_report_groups_seeds(report):
    flags = [f"--set={name}={value}" for name, value in TOY.items() if name != "quiet"]
    run(
        "search",
        *flags,
        "--strategy=random",
        "--objectives=valid_acc",
        "--trials=4",
        "--seeds=3",
        "--out=a",
    )
    bests = [evolve.load(f"a/seed-{seed}").best.metrics["valid_acc"] for seed in range(3)]
    with report("a") as page:
        *_, low, high, median = traces(drawn(page, "progress"))
    assert median["name"] == "a (3 seeds)"
    assert [t["y"][-1] for t in (low, median, high)] == np.percentile(bests, [25, 50, 75]).tolist()
