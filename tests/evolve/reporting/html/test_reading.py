"""Working with the report in Chromium: by keyboard, through a filter, and on a phone."""

import socket
from dataclasses import replace

import pytest

import evolve
from commands import until
from evolve.core import DataInfo
from evolve.core.job import Blob
from pages import TOY, drawn, ids, shows, table, traces
from records import done, write_run

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("chromium")]

FOCUS = """() => {
    const at = document.activeElement;
    const name = at.trial?.id ?? at.ariaLabel ?? at.textContent;
    return [at.closest("section, aside")?.id, name];
}"""
CLIPBOARD = {"permissions": ["clipboard-read", "clipboard-write"]}


def test_the_keyboard_goes_through_the_leaderboard_and_out_of_it(report, toy):
    with report(toy.folder, **CLIPBOARD) as page:
        rows = page.locator("#leaderboard tbody tr")
        rows.first.click()
        visited = [page.evaluate(FOCUS)]
        for _ in range(14):
            page.keyboard.press("Tab")
            visited.append(page.evaluate(FOCUS))
        assert visited == [
            *(["leaderboard", stop] for stop in (*ids(page), "Previous", "Next")),
            ["progress", "against"],
        ]

        rows.nth(2).focus()
        page.keyboard.press("Shift+Tab")
        page.keyboard.press("Enter")
        shows(page, ids(page)[1])
        rows.nth(1).locator("td").nth(1).select_text()
        page.keyboard.press("Control+C")
        assert page.evaluate("navigator.clipboard.readText()") == table(page)[1]["valid_acc"]
        top = page.evaluate("scrollY")
        page.keyboard.press("PageDown")
        until(lambda: page.evaluate("scrollY") > top, 20)


def test_the_focus_stays_with_a_control_that_redraws_its_section(report, toy):
    with report(toy.folder) as page:
        for section, label in (("family", "show"), ("genes", "for")):
            page.locator(f"#{section}").get_by_label(label).press("End")
            page.keyboard.press("Home")
            assert page.evaluate(FOCUS) == [section, label]
        page.get_by_role("button", name="Next").focus()
        for _ in range(5):
            page.keyboard.press("Enter")
        assert (page.evaluate(FOCUS), len(ids(page))) == (["leaderboard", "Next"], 4)
        page.locator("#leaderboard").get_by_role("button", name="flops").press("Enter")
        assert page.evaluate(FOCUS) == ["leaderboard", "flops"]
        parent = toy.best.parents[0]
        page.locator("#trial").get_by_role("button", name=str(parent), exact=True).first.press(
            "Enter"
        )
        shows(page, parent)
        page.keyboard.press("Tab")
        assert page.evaluate(FOCUS)[0] == "trial"


def test_a_filter_reaches_every_chart(report, toy):
    def marked(section, index=0):
        """The trials that answer the mouse, once they are checked against Plotly's own points."""
        chart = drawn(page, section, index)
        until(lambda: not chart.evaluate("chart => chart.stale"), 20)
        meant = chart.evaluate("chart => chart.traces.map(t => t.trials?.map(trial => trial.id))")
        pairs = [(ids, trace) for ids, trace in zip(meant, traces(chart), strict=True) if ids]
        assert all(len(ids) == len(trace["x"]) for ids, trace in pairs)
        return {number for ids, _ in pairs for number in ids}

    charts = [("front", 0), ("progress", 0), ("progress", 1), ("family", 0), ("curves", 0)]
    charts += [("genes", 1), ("workers", 0)]
    top = sorted(trial.metrics["flops"] for trial in toy.trials)[8]
    wanted = {t.id for t in toy.trials if t.metrics["flops"] < top}
    assert len(wanted) > 2 and toy.best.id not in wanted
    with report(toy.folder) as page:
        notice = page.locator("#trial").get_by_text("The filter leaves this trial out")
        whole = {chart: marked(*chart) for chart in charts}
        assert notice.is_hidden() and all(len(each - wanted) for each in whole.values())
        page.get_by_label("Filter").fill(f"flops>0 flops<{top}")
        assert set(ids(page)) == wanted and notice.is_visible()
        assert page.locator("#filtered .badge").text_content() == f"{len(wanted)} of 40"
        assert {chart: marked(*chart) for chart in charts} == {
            chart: each & wanted for chart, each in whole.items()
        }
        assert marked("front") == marked("workers") == wanted
        page.get_by_label("Filter").fill("absent")
        assert not any(marked(*chart) for chart in charts)
        page.get_by_role("button", name="Show all").click()
        assert marked("front") == whole["front", 0] and notice.is_hidden()


def test_a_child_shows_what_changed_from_each_parent(report):
    genome = {f"g{n}": n for n in range(40)} | {"op": "conv", "lr": 0.1, "only": 1}
    changed = {name: v for name, v in genome.items() if name != "only"}
    changed |= {"op": "pool", "lr": 0.100001}
    trials = [done(genome, {"loss": 3}), done(changed, {"loss": 2})]
    write_run("run", ["loss:min"], [*trials, done(changed, {"loss": 1}, parents=(1, 0), donor=0)])
    expected = [
        {"": name, "parent 0": old, "child 2": new}
        for name, old, new in [
            *(("op", "conv", "pool"), ("lr", "0.1", "0.100001"), ("only", "1", "–")),
            ("loss", "3", "1"),
        ]
    ]
    with report("run") as page:
        titles = page.locator("#trial details:has(.changes) summary")
        assert titles.all_text_contents() == [
            *("3 genes changed from parent 0", "No gene changed from parent 1")
        ]
        assert table(page, "#trial details[open]") == expected
        page.locator("#trial").get_by_role("button", name="0").first.click()
        shows(page, 0)
        assert titles.all_text_contents() == ["3 genes changed in child 2"]
        assert table(page, "#trial details[open]") == expected


def test_the_filter_gives_the_trials_or_names_the_term(report):
    columns = [
        (0.0005, 128, "leaky relu", 1, 85.0, 90_000),
        (0.005, 256, "relu", 2, 91.0, 249_999),
        (0.009, 256, "leaky relu", 3, 95.5, 276_416),
        (0.05, 512, "this and that", 4, 70.0, 1_300_000),
    ]
    trials = [
        done({"lr": lr, "width": w, "act": act, "n heads": n, "id": -n}, {"acc": acc, "flops": f})
        for lr, w, act, n, acc, f in columns
    ]
    trials[3] = replace(trials[3], parents=(0, 1), request="asked")
    trials.append(done({"lr": 1}, {}, state="failed", error="out of memory", parents=(1, 2)))
    write_run("run", ["acc:max", "flops:min"], trials)
    understood = {
        "0.001<lr<0.01": [1, 2],
        "0.01 > lr >= 5e-3": [1, 2],
        "256<=width": [1, 2, 3],
        "width==256": [1, 2],
        "width!=256": [0, 3, 4],
        "flops<250,000": [0, 1],
        "flops≥1.3M": [3],
        "lr>0.001 and width<512": [1, 2],
        "lr>0.001 && width<512, acc>92": [2],
        "width=128 OR width=512 acc<80": [0, 3],
        "act=leaky relu": [0, 2],
        'act = "Leaky ReLU" width=256': [2],
        "act=relu": [1],
        "act=this and that": [3],
        "n heads>2": [2, 3],
        "genome.id=-2": [1],
        "out of memory": [4],
        "acc>90%": [1, 2],
        "flops<=276k": [0, 1, 2],
        "flops=276k": [2],
        "flops<=276000": [0, 1],
        "flops<250k": [0, 1],
        "parents=1": [3, 4],
        "parents!=2": [0, 1, 2, 3],
        "parents>1": [4],
        "lr>0.001,lr<0.01": [1, 2],
        "lr>0.001,0.01>lr": [1, 2],
        "flops<250,000,act=relu": [1],
        "250,000<flops": [2, 3],
        "act=leaky relu,width=256": [2],
        "enqueued": [3],
        "best": [2],
        "state=best": [2],
        "state=on the front": [0, 1, 2],
        "state=complete": [0, 1, 2, 3],
    }
    remarked = {
        "widht>1": "no column is called “widht” (did you mean width?)",
        "lr<0,001": "“0,001” is not a number",
        "width=wide": "“wide” is not a number",
        "lr=>1": "=> is none of",
        "lr>": "needs a column, a sign and a value",
        "(lr>1": "no brackets",
        "not": "no “not”",
    }
    with report("run") as page:

        def filtered(query):
            page.get_by_label("Filter").fill(query)
            return sorted(ids(page)), page.locator("#remarks").text_content()

        for query, expected in understood.items():
            assert filtered(query) == (expected, ""), query
        for term, remark in remarked.items():
            found, said = filtered(f"acc>90 {term}")
            assert found == [1, 2] and f"“{term}” was not understood" in said and remark in said
        assert filtered("acc>90 act=tanh") == ([], "No trial matches “act=tanh”.")
        assert filtered("memory") == ([4], "") and page.locator("#failures .cause").count() == 1
        assert filtered("id=2") == ([2], "") and page.locator("#failures .cause").count() == 0
        assert page.locator("#leaderboard").get_by_title("276,416").text_content() == "276k"
        assert shows(page, 2)["flops"] == "276k (276,416)"


def test_a_reload_keeps_the_readers_choices(report, toy):
    evolve.search(**TOY, strategy="random", trials=6, out="a & b")
    with report(toy.folder, "a & b") as page:
        query = 'run="a & b" or flops<20'
        page.get_by_label("Filter").fill(query)
        page.locator("#leaderboard").get_by_role("button", name="flops").click()
        page.locator("#leaderboard tbody tr").first.click()
        page.locator("#leaderboard").get_by_role("button", name="flops").click()
        page.locator("#leaderboard tbody tr", has_text="a & b").nth(1).click()
        page.get_by_role("link", name="Workers").click()
        before = table(page), page.locator("#trial .head, #trial > .note").all_text_contents()
        page.reload()
        assert page.get_by_label("Filter").input_value() == query
        assert before == (
            table(page),
            page.locator("#trial .head, #trial > .note").all_text_contents(),
        )
        assert before[1][1] == "a & b"


def test_commands_can_be_copied_and_work_from_any_folder(report, here):
    kept = done({}, {"loss": 1}, blobs={"weights": Blob("w", "", 0)})
    failed = done({}, {}, state="failed", error="KeyError: 'x'")
    write_run("my run", ["loss:min"], [kept, failed], DataInfo(), space="pretrained")
    log = here / "my run/logs/trial-1.log"
    log.parent.mkdir()
    log.write_text("Traceback")

    def copied(index):
        button = page.locator("#trial .copyable button").nth(index)
        button.click()
        until(lambda: button.text_content() == "Copied", 20)
        return page.evaluate("navigator.clipboard.readText()")

    with report("my run", **CLIPBOARD) as page:
        assert copied(0) == f"evolve export '{here}/my run' --trial 0 --out model"
        assert f"on the machine {socket.gethostname()}, in any folder." in page.text_content(
            "#trial"
        )
        page.locator("#failures button").click()
        assert page.locator("#trial > pre").text_content() == "KeyError: 'x'"
        assert (copied(0), copied(1)) == (f"evolve rerun '{here}/my run' 1", str(log))


def test_a_trial_that_is_filtered_out_loses_its_command_and_says_so_in_view(report):
    genome, weights = {f"g{n}": n for n in range(12)}, {"weights": Blob("w", "", 0)}
    trials = [done(genome, {"loss": n}, blobs=weights) for n in range(2)]
    write_run("run", ["loss:min"], trials, DataInfo(), space="pretrained")
    with report("run", height=400) as page:
        page.locator(".command").scroll_into_view_if_needed()
        assert page.evaluate("document.getElementById('trial').scrollTop") > 100
        page.get_by_label("Filter").fill("loss>0")
        assert page.locator(".command").count() == 0
        warning, panel = (
            page.locator(part).bounding_box() for part in ("#trial .caution", "#trial")
        )
        assert 0 < panel["y"] <= warning["y"] < 400 - warning["height"]
        page.locator("#leaderboard tbody tr").click()
        assert "--trial 1 " in page.text_content(".command")


def test_a_function_sweep_shows_only_settings_and_advice_that_apply(report):
    def train(config):
        if config["lr"] > 1:
            raise MemoryError
        return config["lr"]

    swept = {"parameters": {"lr": {"values": [1, 2]}}, "metric": {"name": "loss"}, "method": "grid"}
    evolve.sweep(train, **swept, executor="inline", quiet=True, out="run")
    with report("run") as page:
        page.locator("#failures button").click()
        page.get_by_label("with defaults").check()
        names = page.locator("#settings td:first-child").all_text_contents()
        assert {"strategy", "sweep.parameters", "retries"} <= set(names)
        foreign = ("train.", "network.", "data", "preset", "weight_init", "deepspeed.", "ray.")
        assert [name for name in names if name.startswith(foreign)] == []
        said = page.text_content("main")
        assert "out of memory" in said and "--batch-size" not in said
        assert page.text_content(".command").endswith("1, function=...)")


@pytest.mark.parametrize("count", [1, 2, 4])
def test_on_a_phone_the_id_and_objectives_stay_in_view(report, count):
    names = ["valid_acc", "flops", "a_metric_with_a_very_long_name", "latency_ms"][:count]
    genome = {f"gene_{n}": "a long value" for n in range(9)}
    trials = [done(genome, dict.fromkeys(names, 91.25 + n)) for n in range(3)]
    write_run("run", [f"{name}:max" for name in names], trials, DataInfo(valid_size=400))
    seen = """cells => cells.filter(cell => {
        const {left, right, top} = cell.getBoundingClientRect();
        const uncovered = x => cell.contains(document.elementFromPoint(x, top + 9));
        return uncovered(left + 3) && uncovered(right - 3);
    }).map(cell => cell.cellIndex)"""
    with report("run", width=375) as page:
        row = page.locator("#leaderboard tbody tr").first
        row.evaluate("row => row.scrollIntoView({block: 'center'})")
        page.locator("#leaderboard .scroll").evaluate("table => table.scrollTo(1e4, 0)")
        until(lambda: row.locator("td").evaluate_all(seen)[: count + 1] == [*range(count + 1)], 20)
        assert row.locator("td").evaluate_all(seen)[-1] == len(table(page)[0]) - 1
        assert page.evaluate("document.documentElement.scrollWidth") == 375
