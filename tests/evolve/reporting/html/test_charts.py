"""The report's charts and lists show every trial, legibly, in Chromium."""

import io
import shutil

import numpy as np
import pytest
from PIL import Image

import evolve
from bucket import bucket  # noqa: F401
from commands import run
from evolve.core import Blob, Budget, DataInfo
from known_functions import bowl, noise, sweep
from pages import TOY, axes, draw_everything, drawn, facts, ids, shows, table, traces, zoom
from records import done, write_run

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("chromium")]

PLOTTED = """chart => chart.traces.filter(trace => trace.hoverinfo === "none")
    .flatMap(trace => trace.trials.filter((_, n) => Number.isFinite(trace.x[n] + trace.y[n])))
    .map(trial => trial.id)"""
CONTRAST = """badges => badges.map(badge => {
    const luminance = colour => {
        const canvas = new OffscreenCanvas(1, 1).getContext("2d");
        canvas.fillStyle = colour;
        canvas.fillRect(0, 0, 1, 1);
        const [r, g, b] = [...canvas.getImageData(0, 0, 1, 1).data].map(level => level / 255)
            .map(c => c <= 0.04045 ? c / 12.92 : ((c + 0.055) / 1.055) ** 2.4);
        return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
    };
    const {color, backgroundColor} = getComputedStyle(badge);
    const ratio = luminance(color) / luminance(backgroundColor);
    return Math.max(ratio, 1 / ratio);
})"""


def test_the_page_ranks_genes_or_says_that_it_is_unsure(report):
    sweep(bowl, 0, 30, "known")
    sweep(noise, 0, 30, "noise")
    with report("known", "noise") as page:
        assert drawn(page, "genes").locator(".ytick").first.text_content() == "lr"
        assert "unsure" not in page.text_content("#genes .note")
        page.locator("nav").get_by_label("run").select_option("noise")
        assert "The ranking is unsure" in page.text_content("#genes .note")


def test_the_gene_plot_has_every_trial_that_the_filter_keeps(report):
    odd = {20: ("pruned", {"loss": 4}), 21: ("pruned", {}), 22: ("failed", {})}
    odd |= {23: ("complete", {"loss": 1e30}), 24: ("running", {})}
    ends = [odd.get(n, ("complete", {"loss": 1 + n / 20})) for n in range(40)]
    trials = [
        done({"lr": n / 100}, metrics, state=state) for n, (state, metrics) in enumerate(ends)
    ]
    write_run("run", ["loss:min"], trials)
    with report("run") as page:
        page.get_by_label("Filter").fill("0.145<lr<0.265")
        plot = drawn(page, "genes", 1)
        axes(plot)
        assert sorted(plot.evaluate(PLOTTED)) == sorted(ids(page)) == list(range(15, 27))


def test_a_zoomed_log_axis_keeps_its_range_under_a_filter(report):
    values = np.logspace(-5, 0, 30).tolist()
    trials = [done({"lr": v}, {"loss": v}, curves={"loss": [2 * v, v]}) for v in values]
    write_run("run", ["loss:min"], trials)
    charts = [("front", 0), ("curves", 0), ("genes", 1)]
    with report("run") as page:
        zoomed = {chart: zoom(drawn(page, *chart)) for chart in charts}
        assert [y[1] for _, y in zoomed.values()] == ["log"] * 3
        page.get_by_label("Filter").fill("0.001<lr<0.005")
        assert len(ids(page)) == 4
        assert {chart: axes(drawn(page, *chart)) for chart in charts} == zoomed


def test_the_best_trial_is_the_terminals_under_a_tie_margin(report):
    scores = [(90.0, 9e6), (89.5, 2e6), (70.0, 1e6)]
    trials = [done({}, {"valid_acc": acc, "flops": flops}) for acc, flops in scores]
    data = DataInfo(valid_size=400)
    write_run("run", ["valid_acc:max", "flops:min"], trials, data, tie_margin=1, space="pretrained")
    assert evolve.load("run").best.id == evolve.status("run")["best"]["id"] == 1
    with report("run") as page:
        shows(page, 1)
        assert facts(page, "#summary")["Best valid_acc"].startswith("89.50trial 1")
        assert [row["state"] for row in table(page)] == ["on the front", "best", "on the front"]
        assert page.text_content(".command").endswith("--trial 1")
        assert "Trial 0 scored 90.0 and costs more" in page.text_content("#summary")


def test_a_finalist_that_a_probe_keeps_off_the_front_is_the_best_everywhere(report):
    blobs = {"weights": Blob("w", "", 0)}
    probe = done({}, {"valid_acc": 90.0, "flops": 2e6}, budget=Budget(0))
    finalist = done({}, {"valid_acc": 89.5, "flops": 2e6}, notes={"until": 9}, blobs=blobs)
    write_run("run", ["valid_acc:max", "flops:min"], [probe, finalist], DataInfo(valid_size=400))
    assert evolve.load("run").best.id == evolve.status("run")["best"]["id"] == 1
    with report("run") as page:
        shows(page, 1)
        assert "Trial 0 scored 90.0 and has not been fine-tuned" in page.text_content("#summary")
        assert page.text_content(".command").endswith("--trial 1 --out model")


def test_failures_short_trials_and_teachers_can_each_be_seen(report):
    errors = [f"out of memory: {size} GiB" for size in (1, 2, 2, 3, 4, 5, 6)]
    trials = [done({}, {"loss": 2}, seconds=3.0) for _ in range(30)]
    trials += [done({}, {}, state="failed", error=error, seconds=0.001) for error in errors]
    write_run("run", ["loss:min"], [*trials, done({}, {"loss": 1}, teacher=7)])
    with report("run") as page:
        page.locator("#failures summary").click()
        assert page.locator("#failures .badge").all_text_contents() == ["7 failed"]
        assert page.locator("#failures code:visible").all_text_contents() == sorted(set(errors))
        assert "2 GiB in trials 31, 32" in page.text_content("#failures")

        assert shows(page, 37)["distilled from"] == table(page)[0]["teacher"] == "7"

        picture = Image.open(io.BytesIO(drawn(page, "workers").locator(".nsewdrag").screenshot()))
        red, green, _ = np.asarray(picture.convert("RGB"), dtype=int)[picture.height // 2].T
        assert np.sum(np.diff((red - green > 60).astype(int)) == 1) >= len(errors)


@pytest.mark.parametrize("width", [1440, 390])
def test_the_labels_of_a_log_axis_stand_apart(report, width):
    costs = {f"to_{top}": np.geomspace(1.1e5, top * 1e5, 9) for top in (5, 9, 13, 35, 90, 900, 9e5)}
    costs["flops"] = costs["to_35"]
    trials = [done({}, {"acc": n} | {name: costs[name][n] for name in costs}) for n in range(9)]
    write_run("run", ["acc:max", "flops:min"], trials)
    edges = "ticks => ticks.map(t => t.getBoundingClientRect()).map(b => [b.left, b.right])"
    with report("run", width=width) as page:
        front = drawn(page, "front")
        for name in costs:
            page.get_by_label("x", exact=True).select_option(name)
            page.locator("#front").get_by_label("log").first.check()
            assert axes(front)[0][:2] == [name, "log"]
            left, right = np.array(sorted(front.locator(".xtick text").evaluate_all(edges))).T
            assert len(left) > 1 and min(left[1:] - right[:-1]) > 6, name


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_every_badge_has_enough_contrast(report, scheme):
    trials = [done({}, {"loss": 1}), done({}, {"loss": 2}), done({}, {}, state="failed")]
    write_run("run", ["loss:min"], trials)
    with report("run", color_scheme=scheme) as page:
        page.get_by_label("Filter").fill("id!=1")
        assert page.locator("#filtered .badge").is_visible()
        assert min(page.locator(".badge").evaluate_all(CONTRAST)) >= 4.5


def test_the_report_of_a_run_in_a_bucket_opens(report, bucket):  # noqa: F811
    found = evolve.search(**TOY, strategy="random", trials=14, blobs=bucket.url, out="run")
    ranked = [row["id"] for row in found.leaderboard()]
    shutil.rmtree("run")
    with report(f"{bucket.url}/{found.id}") as page:
        shows(page, ranked[0])
        assert page.text_content("#summary .badge") == "finished"
        assert facts(page, "#summary")["Trials"].strip() == "14 of 14"
        assert ids(page) == ranked[:12]
        draw_everything(page)


def test_seeds_get_a_median_band_and_a_colour_each(report):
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
        dots = page.locator("#runs .dot").evaluate_all("dots => dots.map(d => d.style.background)")
        assert len(set(dots)) == 3
    assert median["name"] == "a (3 seeds)"
    assert [t["y"][-1] for t in (low, median, high)] == np.percentile(bests, [25, 50, 75]).tolist()
    write_run("b", ["valid_acc:max"], [done({}, {"valid_acc": 1})])
    with report("a", "b") as page:
        marked = [t for t in traces(drawn(page, "front")) if t.get("legendrank")]
        assert len({trace["marker"]["color"] for trace in marked}) == 4
