"""Summarises a retraining run's scores beside those that the search measured."""

from __future__ import annotations

import itertools
import json
import statistics
from typing import TYPE_CHECKING, Any

from rich.text import Text

from evolve.reporting import text
from evolve.reporting.table import Column, render

if TYPE_CHECKING:
    from evolve.runs.run import Run
    from evolve.strategies.retraining import RetrainSource


def summarise(run: Run) -> dict[str, Any]:
    """Return each retrained trial's mean and deviation over seeds, best on validation first."""
    retrain, first = run.settings.retrain, run.objectives[0]
    rows: list[dict[str, Any]] = []
    for place, source in enumerate(retrain.sources):
        trials = run.trials[place * retrain.seeds : (place + 1) * retrain.seeds]
        if not (done := [trial for trial in trials if trial.state == "complete"]):
            continue
        scores = {name: [t.metrics[name] for t in done] for name in done[0].metrics}
        scores["epochs"] = [trial.epochs for trial in done]
        rows.append(
            {
                "trial": source.trial,
                "search": source.metrics | {"lineage_epochs": source.lineage_epochs},
                "schedule": [stage.model_dump(exclude={"budget"}) for stage in source.schedule],
                "retrained": [trial.id for trial in done],
                "mean": {name: statistics.mean(values) for name, values in scores.items()},
                "std": {name: statistics.stdev(v) for name, v in scores.items() if len(v) > 1},
            }
        )
    rows.sort(key=lambda row: first.loss(row["mean"][first.name]))
    scored = [
        (r["search"][first.name], r["mean"][first.name]) for r in rows if first.name in r["search"]
    ]
    return {"run": run.location, "trials": rows, "agreement": agreement(scored)}


def schedule_line(source: RetrainSource) -> str:
    """Describe the stages that replay a trial's lineage, each by the values that it changes."""
    parts, before = [], dict[str, Any]()
    for stage in source.schedule:
        changed = [
            f"{name}={value:.3g}" if isinstance(value, float) else f"{name}={json.dumps(value)}"
            for name, value in stage.genome.items()
            if name not in before or before[name] != value
        ]
        values = f" with {', '.join(changed)}" if changed else ""
        parts.append(f"{stage.epochs:g} epoch(s) as trial {stage.trial}{values}")
        before = stage.genome
    return text.printable(
        f"Trial {source.trial} is retrained by replaying its lineage: {'; then '.join(parts)}."
    )


def agreement(scores: list[tuple[float, float]]) -> dict[str, Any]:
    """Count the pairs that two scorings order alike, and give Kendall's tau-b if it is defined."""
    gaps = [(a - c, b - d) for (a, b), (c, d) in itertools.combinations(scores, 2)]
    same, opposite = sum(x * y > 0 for x, y in gaps), sum(x * y < 0 for x, y in gaps)
    untied = sum(x != 0 for x, _ in gaps) * sum(y != 0 for _, y in gaps)
    tau = (same - opposite) / untied**0.5 if untied else None
    return {"pairs": len(gaps), "same_order": same, "opposite_order": opposite, "kendall_tau": tau}


def agreement_line(found: dict[str, Any]) -> str:
    """Describe in one sentence how well the retraining's ranking agrees with the search's."""
    if not found["pairs"]:
        return "One network gives no ranking to compare with the search's."
    tau = "" if found["kendall_tau"] is None else f" (Kendall's tau {found['kendall_tau']:.2f})"
    return (
        f"Of {found['pairs']} pair(s), retraining ranks {found['same_order']} as the search did "
        f"and {found['opposite_order']} the other way{tau}."
    )


def summary_table(rows: list[dict[str, Any]], score: str) -> Text:
    """Tabulate the search's `score` and the retrained ones, as mean ± deviation over seeds."""

    def spread(row: dict[str, Any], name: str) -> str:
        deviation = f" ± {row['std'][name]:.2g}" if row["std"].get(name) else ""
        return text.metric(name, row["mean"].get(name)) + deviation

    columns = [
        Column("trial", [str(row["trial"]) for row in rows]),
        Column(f"search {score}", [text.metric(score, row["search"].get(score)) for row in rows]),
        Column("lineage_epochs", [f"{row['search']['lineage_epochs']:g}" for row in rows]),
    ]
    tested = "test_acc" if "test_acc" in rows[0]["mean"] else f"test_{score.removeprefix('valid_')}"
    for name in dict.fromkeys([score, tested, "epochs", "flops", "params", "latency_ms"]):
        if name in rows[0]["mean"]:
            title = f"retrained {name}" if name == score else name
            columns.append(Column(title, [spread(row, name) for row in rows]))
    return render([*columns, Column("ids", [",".join(map(str, r["retrained"])) for r in rows])])
