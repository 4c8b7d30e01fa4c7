"""The report as a reader meets it, in Chromium. Every visit fails on an error or a request."""

import itertools

import pytest

import evolve
from evolve.core import DataInfo
from evolve.record.folder import RunFolder
from evolve.reporting.hypervolume import Scale, hypervolume_curve
from evolve.settings import Settings
from evolve_spaces.micro import MicroSpace
from pages import TOY, draw_everything, drawn, facts, ids, point_at, shows, table, traces
from records import done, write_run

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("chromium")]

HOSTILE = (
    '</script><script>window.hit=1</script><!--<img src="//x.invalid/a" onerror="window.hit=1">'
)
PSEUDO = '<a href="//x">a</a><b>&amp;%{x}$y$'


def test_a_search_can_be_explored(report, toy):
    with report(toy.folder) as page:
        shows(page, toy.best.id)
        front = drawn(page, "front")
        marked = next(trace for trace in traces(front) if trace.get("name") == "front")
        where = {t.id: (t.metrics["flops"], t.metrics["valid_acc"]) for t in toy.trials}
        assert sorted(zip(marked["x"], marked["y"], strict=True)) == sorted(
            where[trial.id] for trial in toy.front
        )

        def apart(trial):
            (x, y), others = where[trial.id], (w for n, w in where.items() if n != trial.id)
            return min(3 * abs(x - a) + abs(y - b) for a, b in others)

        heirs = [trial for trial in toy.trials if trial.donor is not None and trial != toy.best]
        child = max(heirs, key=apart)
        point_at(front, *where[child.id], click=False)
        assert facts(page, "#tip")["lineage_epochs"] == f"{child.lineage_epochs:g}"
        point_at(front, *where[child.id])
        panel = shows(page, child.id)
        assert {name: int(panel[name]) for name in "abcd"} == child.genome
        assert panel["valid_acc"] == f"{child.metrics['valid_acc']:.2f}"
        assert panel["inherited"] == f"{child.inherited:.0%} from {child.donor}"

        curves = traces(drawn(page, "curves"))
        own = next(trace for trace in curves if trace.get("name", "").startswith("trial"))
        assert own["x"][:3] == [child.prior_epochs + epoch for epoch in (1, 2, 3)]
        assert own["y"][:3] == pytest.approx(child.curves["valid_acc"], abs=1e-3)

        steps = hypervolume_curve(toy.trials, Scale.of(toy.trials, toy.objectives))
        by_trials, by_compute = (traces(drawn(page, "progress", n))[0] for n in (0, 1))
        assert (by_trials["x"][-2], by_trials["y"][-2]) == (40, steps[-1].hypervolume)
        assert by_compute["x"][-2] == pytest.approx(sum(t.seconds for t in toy.trials), abs=1e-3)

        family = drawn(page, "family")
        spots = {
            int(name): (x, y)
            for trace in traces(family)
            if "text" in trace
            for name, x, y in zip(trace["text"], trace["x"], trace["y"], strict=True)
        }
        assert len(set(spots.values())) == len(spots)
        assert all(spots[trial.donor][0] < spots[trial.id][0] for trial in heirs)
        point_at(family, *spots[child.donor])
        shows(page, child.donor)

        assert sum(len(trace["x"]) for trace in traces(drawn(page, "workers"))) == 40
        page.locator("#genes").get_by_label("for").select_option("flops")
        ranked = drawn(page, "genes").locator(".ytick").all_text_contents()
        assert sorted(ranked) == list("abcd")


def test_the_leaderboard_sorts_filters_and_turns_pages(report, toy):
    with report(toy.folder, width=390) as page:
        board = page.locator("#leaderboard")
        ranked = [row["id"] for row in toy.leaderboard()]
        assert ids(page) == ranked[:12]
        board.get_by_role("button", name="Next").click()
        assert ids(page) == ranked[12:24]

        flops = sorted(trial.metrics["flops"] for trial in toy.trials)
        for expected in (flops, flops[::-1]):
            board.get_by_role("button", name="flops").click()
            assert [int(row["flops"]) for row in table(page)] == expected[:12]
        board.get_by_role("button", name="id", exact=True).click()

        board.get_by_label("Filter").fill("a >= 4 FLOPS<0.03k complete")
        wanted = [t.id for t in toy.trials if t.genome["a"] >= 4 and t.metrics["flops"] < 30]
        assert 0 < len(wanted) < 40 and ids(page) == wanted[:12]
        board.get_by_label("Filter").fill("absent")
        assert ids(page) == []
        board.get_by_label("Filter").fill("")
        board.get_by_label("front only").check()
        assert ids(page) == sorted(trial.id for trial in toy.front)[:12]

        first = ids(page)[0]
        board.locator("tbody tr").first.click()
        shows(page, first)
        assert 0 <= page.locator("#trial h2").bounding_box()["y"] < 900
        assert page.evaluate("document.documentElement.scrollWidth") == 390


def test_users_text_stays_text(report, here):
    metric, values = PSEUDO.upper(), [PSEUDO[:23], HOSTILE, None, float("inf"), [1, {"a": -2}]]
    trials = [
        done(
            {PSEUDO: values[n % 5], "__proto__": -n},
            {metric: n % 5 + n / 50, "constructor": -1.5 * n},
            curves={metric: [1, None, 2]},
            worker="<b>w</b><br>",
            details={HOSTILE: HOSTILE},
        )
        for n in range(15)
    ]
    trials.append(done({}, {}, state="failed", error=HOSTILE + "\x1b[2J\u202e\ud800", log=HOSTILE))
    data = DataInfo(HOSTILE, classes=(HOSTILE, "=1+1"))
    objectives = [f"{metric}:max", "constructor:min"]
    write_run("<i>$title&lt;", objectives, trials, data)
    write_run("other", objectives, trials[:2], data)

    with report("<i>$title&lt;", "other") as page:
        front = drawn(page, "front")
        assert front.locator(".ytitle").text_content() == metric
        assert front.locator(".legendtext").all_text_contents() == ["<i>$title&lt;", "other"]
        point_at(front, -1.5 * 11, 1.22)
        panel = shows(page, 11)
        assert (panel[PSEUDO], panel["__proto__"], panel["constructor"]) == (
            *(HOSTILE, "-11", "-16.50"),
        )
        point_at(front, -1.5 * 12, 2.24, click=False)
        assert metric in facts(page, "#tip")

        assert drawn(page, "genes", 0).locator(".ytick").first.text_content() == PSEUDO[:23] + "…"
        assert PSEUDO[:23] in drawn(page, "genes", 1).locator(".xtick").all_text_contents()
        assert drawn(page, "workers").locator(".ytick").first.text_content() == "<b>w</b><br>"
        assert HOSTILE + "\\x1b[2J\\u202e" in page.locator("#failures code").evaluate(
            "code => code.textContent.toWellFormed()"
        )
        page.locator("#failures button").click()
        assert page.locator("#trial .part pre").text_content() == HOSTILE
        assert f"{HOSTILE}, =1+1" in page.locator("#settings td").all_text_contents()
        draw_everything(page)
        assert page.locator("main img, main script, main a[*|href], main i").count() == 0
        assert page.evaluate("window.hit") is None


def test_runs_are_compared_on_one_scale(report, toy):
    other = evolve.search(**TOY, strategy="random", trials=6, out="drawn")
    scale = Scale.of(toy.trials + other.trials, toy.objectives)
    with report(toy.folder, "drawn", color_scheme="dark") as page:
        assert [(row["run"], row["hypervolume"]) for row in table(page, "#runs")] == [
            (name, f"{hypervolume_curve(each.trials, scale)[-1].hypervolume:.3f}")
            for name, each in (("bred", toy), ("drawn", other))
        ]
        assert "strategy" in page.locator("#settings .differs td").all_text_contents()
        assert page.locator("#family").is_visible()
        page.locator("nav").get_by_label("run").select_option("drawn")
        shows(page, other.best.id)
        assert page.locator("#family").is_hidden()
        assert sum(len(trace["x"]) for trace in traces(drawn(page, "workers"))) == 6
        page.get_by_label("Filter").fill("run=drawn")
        assert sorted(ids(page)) == list(range(6))


def test_networks_show_their_cells_errors_and_confirmed_scores(report, here):
    data = DataInfo(valid_size=400)
    genomes = [MicroSpace(Settings(), data).parse(name) for name in ("nsganet", "amoebanet")]
    trials = [done(genomes[0], {"valid_acc": 70 + n / 10, "flops": 5e6 + n}) for n in range(100)]
    trials.append(done(genomes[1], {"valid_acc": 90.0, "flops": 9e6}, epochs=3))
    trials.append(done(genomes[0], {"valid_acc": 10.0, "flops": 9e6}))
    confirmed = {"confirmed": {"100": {"valid_acc": 87.25}}}
    write_run("my run", ["valid_acc:max", "flops:min"], trials, data, confirmed, space="micro")
    with report("my run") as page:
        best = table(page)[0]
        assert (best["valid_acc"], best["confirmed.valid_acc"]) == ("90.00 ± 1.5", "87.25")
        assert best["lineage_epochs"] == "3"
        assert (
            page.locator(".command").text_content() == f"evolve retrain '{here}/my run' --trial 100"
        )
        front = drawn(page, "front")
        assert [t["y"] for t in traces(front) if t.get("name") == "from scratch"] == [[87.25]]
        for lowest in (70, 10):
            assert min(y for t in traces(front) for y in t["y"] if y) == lowest
            page.locator("#front").get_by_label("with 1 outlier").check()

        for number, genome in ((100, genomes[1]), (99, genomes[0])):
            page.locator("#leaderboard tbody tr").nth(100 - number).click()
            page.get_by_text(f"Architecture of trial {number}").wait_for()
            labels = page.locator("#architecture text").all_text_contents()
            ops = [value for name, value in genome.items() if ".op" in name]
            assert [label for label in labels if "_" in label] == ops


def test_a_sweep_of_one_objective_shows_its_best_so_far_and_its_failures(report):
    def train(config):
        if config["lr"] > 0.1:
            raise ValueError(f"diverged at {config['lr']}")
        return {"loss": abs(config["lr"] - 0.01)}

    swept = evolve.sweep(
        train,
        parameters={"lr": {"distribution": "log_uniform_values", "min": 1e-4, "max": 1}},
        metric={"name": "loss", "goal": "minimize"},
        method="random",
        trials=24,
        executor="inline",
        quiet=True,
        out="run",
    )
    losses = [trial.metrics["loss"] for trial in swept.trials if trial.state == "complete"]
    with report("run") as page:
        records = list(dict.fromkeys(itertools.accumulate(losses, min)))
        assert traces(drawn(page, "front"))[2]["y"][:-2] == records
        assert traces(drawn(page, "progress"))[1]["y"] == records
        assert page.locator("#failures .badge").all_text_contents() == [
            f"{24 - len(losses)} failed"
        ]
        assert "lineage_epochs" not in page.locator("main").text_content()
        draw_everything(page)


def test_any_two_of_four_objectives_can_be_plotted(report, here):
    rows = (f"{n},{90 - n},{100 + n * 7 % 5},{9 + n * 3 % 7},{1 + n % 3}" for n in range(8))
    (here / "t.csv").write_text("\n".join(["x_n,valid_acc,flops,params,latency_ms", *rows]))
    found = evolve.search(
        space="table:t.csv",
        strategy="grid",
        quiet=True,
        out="run",
        objectives="valid_acc,flops,params,latency_ms",
    )
    (here / "t.csv").unlink()
    with report("run") as page:
        page.get_by_label("x", exact=True).select_option("params")
        page.get_by_label("y", exact=True).select_option("latency_ms")
        marked = next(t for t in traces(drawn(page, "front")) if t.get("name") == "front")
        assert sorted(zip(marked["x"], marked["y"], strict=True)) == sorted(
            (trial.metrics["params"], trial.metrics["latency_ms"]) for trial in found.front
        )
        draw_everything(page)


def test_runs_that_have_barely_begun(report):
    write_run("new", ["loss:min"], [], trials=5)
    write_run("busy", ["loss:min"], [done({"a": 1}, {}, state="running")], trials=5)
    with report("new") as page:
        assert page.get_by_text("No trial has started yet.").is_visible()
    with report("busy") as page:
        assert [row["state"] for row in table(page)] == ["interrupted"]
        assert facts(page, "#summary")["Trials"] == "0 of 51 interrupted"
    with RunFolder("busy").locked(), report("new", "busy") as page:
        assert [row["trials"] for row in table(page, "#runs")] == ["0 of 5", "0 of 5, 1 running"]
        assert [row["state"] for row in table(page)] == ["running"]
        page.locator("nav").get_by_label("run").select_option("new")
        assert page.get_by_text("No trial has started yet.").is_visible()
