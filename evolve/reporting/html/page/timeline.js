// What each worker did, and when.

/** Each finished trial's row and its start in seconds, and the rows' names. */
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

function timelineFigure({ spans, workers }) {
  const [unit, size] = timeUnit(shown.run.seconds);
  const kindOf = (t) => (t === shown.trial ? "chosen" : t.pareto ? "front" : t.state);
  const kinds = [
    ["front", FRONT, shown.run.colour, 1],
    ["complete", "complete", colours.faint, 1],
    ["pruned", "pruned", colours.faint, 0.4],
    ["failed", "failed", colours.bad, 1],
    ["chosen", `trial ${shown.trial?.id}`, colours.chosen, 1],
  ];
  const gap = spans.size / workers.length > 200 ? 0 : 1;
  const traces = kinds.map(([kind, name, color, opacity]) => {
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
      marker: { color, opacity, line: { color: colours.card, width: gap } },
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

function drawTimeline() {
  const section = byId("workers");
  const planned = schedule(shown.run);
  section.hidden = !planned.spans.size;
  if (section.hidden) return fill(section);

  const height = Math.min(110 + 28 * planned.workers.length, 720);
  const note = "Each bar is the last attempt of a finished trial.";
  const plot = chart(height, () => timelineFigure(planned));
  return fill(section, head(ofRun("Workers"), note), plot);
}
