"""`evolve watch`: who may read it, and how its page follows a run in Chromium."""

import math
import queue
import re
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import pytest
import requests

import evolve
from commands import refused, run, started, until
from evolve.record.folder import RunFolder
from evolve.record.study import Record
from evolve.reporting.html import following
from evolve.reporting.html.server import ReportServer
from pages import axes, drawn, facts, ids, shows, table, traces, zoom
from records import done, write_run

pytestmark = pytest.mark.xdist_group("chromium")


@contextmanager
def watching(folder, port=0):
    with ReportServer(str(folder), port) as server:
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        try:
            yield server
        finally:
            server.shutdown()


@pytest.fixture
def page(browser, here, monkeypatch):
    """A page that may be loaded once, and must throw no error."""
    monkeypatch.setattr(following, "_CORE_SHARE", 1)  # or a loaded machine would ration updates
    page, faults, loads = browser.new_page(viewport={"width": 1440, "height": 900}), [], []
    page.set_default_timeout(120_000)
    page.on("pageerror", lambda error: faults.append(error.stack))
    page.on("load", loads.append)
    yield page
    page.close()
    assert not faults and len(loads) == 1


@contextmanager
def sweeping(trials):
    """Run a sweep into `run`, and give the function that makes its trial take the next steps.

    A step is a loss to report, an exception to raise, or None to end the trial.
    """
    steps, over = queue.Queue(), threading.Event()

    def train(config, trial):
        while not over.is_set() and (step := steps.get()) is not None:
            if isinstance(step, Exception):
                raise step
            trial.report(loss=step)

    def take(*given):
        for step in given:
            steps.put(step)

    sweep = {"parameters": {"x": {"values": list(range(trials))}}, "metric": {"name": "loss"}}
    sweep |= {"method": "grid", "executor": "inline", "out": "run", "quiet": True}
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(evolve.sweep, train, **sweep, trials=trials)
        try:
            until(lambda: Path("run/status.json").exists() and evolve.status("run")["running"])
            yield take
        finally:
            over.set()
            take(None)
        running.result()


def state(page):
    return page.locator("#summary .badge").text_content()


def latest(page):
    return [(row["trial"], row["latest"].strip()) for row in table(page, "#activity")]


def test_watch_only_reads_and_answers_only_to_its_own_name(toy):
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
def test_the_address_that_the_command_prints_opens_the_page(here):
    write_run("run", ["loss:min"], [])
    session = requests.Session()
    session.trust_env = False
    with started("watch", "run", "--port", 0, log="log"):
        address = until(lambda: re.search(r"(http://\S+) until", Path("log").read_text()))[1]
        assert "<title>run · evolve</title>" in session.get(address).text


@pytest.mark.slow
def test_the_page_says_what_status_says_from_start_to_finish(page, here):
    with sweeping(3) as take, watching("run") as server:
        take(5, 0.25)
        page.goto(server.url)
        until(lambda: latest(page) == [("0", "loss 0.25")])
        assert (state(page), facts(page, "#summary")["Trials"]) == ("running", "0 of 31 running")
        assert "Running: 0 of 3 trials" in run("status", "run").out
        until(lambda: not facts(page, "#summary")["Running time"].startswith("0.0s"))
        assert page.text_content("#activity samp") == f"evolve stop {here}/run"
        stop_one = page.locator("#activity td").get_by_role("button", name="Copy stop command")
        assert stop_one.get_attribute("title") == f"evolve stop {here}/run --trial 0"

        take(math.nan)
        until(lambda: latest(page) == [("0", "loss NaN")])
        until(lambda: page.locator("#curves").is_visible())
        curves = drawn(page, "curves")
        named = lambda: {t.get("name"): t["y"] for t in traces(curves)}  # noqa: E731
        until(lambda: named()["diverged to NaN"] == [5, 0.25, None, None])
        assert named()["running"] == []

        take(None, 2, None, 1, None)
        until(lambda: state(page) == "finished" and ids(page) == [2, 1, 0])
        summary, seconds = facts(page, "#summary"), evolve.status("run")["seconds"]
        assert (summary["Trials"], summary["Best loss"]) == ("3 of 31 failed", "1trial 2")
        shown = re.fullmatch(r"(?:(\d+)m)?([\d.]+)s1 worker", summary["Running time"])
        assert 60 * int(shown[1] or 0) + float(shown[2]) == pytest.approx(seconds, abs=0.51)
        assert page.locator("#activity").count() == 0


@pytest.mark.slow
def test_zoom_focus_typing_and_scroll_outlast_a_first_result_a_failure_and_a_stop(page):
    with sweeping(9) as take, watching("run") as server:
        take(900, 30, 1)
        page.goto(server.url)
        until(lambda: latest(page) == [("0", "loss 1")] and page.is_visible("#curves"))
        curves = drawn(page, "curves")
        until(lambda: axes(curves)[1][1] == "log")
        zoomed = zoom(curves)
        box = page.get_by_label("Filter")
        box.press_sequentially("id<9")
        page.keyboard.press("ArrowLeft")
        box.evaluate("box => scrollBy(0, box.getBoundingClientRect().top - 70)")
        place = box.bounding_box()["y"]
        typing = "box => [box === document.activeElement, box.value, box.selectionStart]"

        def undisturbed():
            assert box.evaluate(typing) == [True, "id<9", 3]
            assert box.bounding_box()["y"] == pytest.approx(place, abs=2)
            assert axes(curves) == zoomed

        take(None)
        page.locator("#front .chart").wait_for()
        undisturbed()
        take(-5, ValueError("bad batch"))  # a negative loss would end the log scale
        page.locator("#failures .cause").wait_for()
        until(lambda: latest(page) == [("2", "")])
        undisturbed()
        run("stop", "run")
        take(3, 2, 1, None)
        until(lambda: state(page) == "stopped")
        undisturbed()
        page.keyboard.type("=")
        assert box.input_value() == "id<=9"


@pytest.mark.slow
def test_new_trials_keep_every_charts_zoom_and_a_rows_focus(page):
    def trial(n, **fields):
        loss = 10 ** (-n / 8)
        kin = {"parents": (n // 2,), "donor": n // 2, "inherited": 0.5} if n else {}
        return done({"lr": 2.0**-n}, {"loss": loss}, curves={"loss": [9, loss]}, **kin | fields)

    write_run("run", ["loss:min"], [trial(n) for n in range(20)])
    charts = [("front", 0), ("progress", 0), ("progress", 1), ("family", 0), ("curves", 0)]
    charts += [("genes", 1), ("workers", 0)]
    with watching("run") as server:
        page.goto(server.url)
        zoomed = {chart: zoom(drawn(page, *chart)) for chart in charts}
        page.locator("#leaderboard tbody tr").nth(9).click()
        shows(page, 10)
        page.locator("#trial").get_by_text("Details").click()
        page.locator("#leaderboard tbody tr").nth(10).focus()

        record = Record(RunFolder("run").journal)
        for n in range(20, 26):
            late = replace(trial(n, worker="cpu-1"), id=n, order=n, finished_at=1000.0 * n)
            late = replace(late, metrics={"loss": -n, "extra": 1})
            record.add(late, [])
            record.finish(late, [])
        until(lambda: facts(page, "#summary")["Best loss"].startswith("-25"))
        assert page.evaluate("document.activeElement.trial.id") == 9
        shows(page, 10)
        assert page.locator("#trial details[open]", has_text="Details").count() == 1
        assert {chart: axes(drawn(page, *chart)) for chart in charts} == zoomed

        front = drawn(page, "front")
        front.locator(".nsewdrag").dblclick(position={"x": 5, "y": 150}, force=True)
        until(lambda: axes(front)[1][1] == "linear" and axes(front)[1][2][0] < -25, 60)


@pytest.mark.slow
@pytest.mark.parametrize("count", [1, 5])
def test_a_run_that_is_deleted_and_started_again_is_shown_alone(page, count):
    write_run("run", ["loss:min"], [done({"old": n}, {"loss": n}) for n in range(3)])
    with watching("run") as server:
        page.goto(server.url)
        page.locator("#leaderboard tbody tr").last.click()
        shutil.rmtree("run")
        page.get_by_role("alert").get_by_text("There is no longer a run in run.").wait_for()
        write_run("new", ["acc:max"], [done({"new": n}, {"acc": 50 + n}) for n in range(count)])
        Path("new").rename("run")
        page.locator("#notice").wait_for(state="hidden")
        until(lambda: "acc" in table(page)[0])
        assert [row["new"] for row in table(page)] == [str(n) for n in reversed(range(count))]
        shows(page, count - 1)
        assert "old" not in table(page)[0] and "loss" not in page.text_content("main")


@pytest.mark.slow
def test_a_server_that_hangs_ends_or_is_replaced_gets_a_notice_in_view(page):
    write_run("run", ["loss:min"], [done({"old": n}, {"loss": n}) for n in range(20)])
    write_run("other", ["loss:min"], [done({"new": 1}, {"loss": 1})])

    def noticed(text):
        page.get_by_role("alert").get_by_text(text).wait_for()
        box = page.get_by_role("alert").bounding_box()
        assert page.evaluate("scrollY") > 500 and 0 < box["y"] <= 900 - box["height"] + 1

    with watching("run") as server:
        page.goto(server.url)
        page.get_by_role("link", name="Settings").click()
        before = table(page)
        with server.report._lock:  # requests are accepted, and never answered
            noticed("evolve watch does not answer.")
        page.locator("#notice").wait_for(state="hidden")
    noticed("evolve watch does not answer.")
    with watching("other", server.server_port):
        noticed("Open the address that it printed.")
    assert table(page) == before
