// What each worker did, and when.

/** Work out each finished trial's row and its start in seconds, and the rows' names. */
function schedule(run) {
  const worked = run.trials.filter((trial) => isFinished(trial) && trial.worker);
  const workers = [...new Set(worked.map((trial) => trial.worker))].sort(collator.compare);
  const rows = new Map(workers.map((worker, row) => [worker, { row, free: 0 }]));
  const spans = new Map();
  for (const trial of worked.sort((a, b) => a.finished - b.finished)) {
    const worker = rows.get(trial.worker);
    // A trial's seconds include its earlier attempts, which may have run elsewhere.
    spans.set(trial, [worker.row, Math.max(trial.finished - trial.seconds, worker.free)]);
    worker.free = trial.finished;
  }
  return { spans, workers };
}

function timelineFigure(view, { spans, workers }) {
  const [unit, size] = view.get("unit", timeUnit(shown.run.status.seconds));
  const kindOf = (t) => (t === shown.trial ? "chosen" : t.pareto ? "front" : t.state);
  const kinds = [
    ["complete", "complete", colours.faint, "b0"],
    ["pruned", "pruned", colours.faint, "30"],
    ["front", frontName, shown.run.colour, "b0"],
    ["failed", "failed", colours.bad, "b0"],
    ["chosen", `trial ${shown.trial?.id}`, colours.chosen, "ff"],
  ];
  const traces = kinds.map(([kind, name, color, alpha]) => {
    const trials = [...spans.keys()].filter((trial) => isKept(trial) && kindOf(trial) === kind);
    return {
      type: "bar",
      orientation: "h",
      trials,
      name,
      showlegend: true,
      y: trials.map((trial) => spans.get(trial)[0]),
      base: trials.map((trial) => spans.get(trial)[1] / size),
      x: trials.map((trial) => (trial.finished - spans.get(trial)[1]) / size),
      width: 0.7,
      // An outline in the bar's own colour keeps even the shortest trial in sight.
      marker: { color: color + alpha, line: { color, width: 1.5 } },
      hoverinfo: "none",
    };
  });
  return [
    traces,
    {
      barmode: "overlay",
      xaxis: axis(`running time, ${unit}`, { rangemode: "tozero" }),
      yaxis: axis("", rowsNamed(workers)),
    },
  ];
}

function timelineSection() {
  const planned = schedule(shown.run);
  if (!planned.spans.size) return null;
  const view = viewOf("workers", shown.run);
  const height = Math.min(110 + 28 * planned.workers.length, 720);
  return [
    head(ofRun("Workers"), "Each bar is the last attempt of a finished trial."),
    chart(view, height, () => timelineFigure(view, planned)),
  ];
}
