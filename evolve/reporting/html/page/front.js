// Every trial on two axes, with each run's front picked out.

/** List what an axis can show: each metric, and then the trial's id and its lineage's epochs. */
function measures() {
  const others = [
    { name: "trial", of: (trial) => trial.id, isId: true },
    countsEpochs && { name: "lineage_epochs", of: (trial) => trial.lineage_epochs },
  ];
  return [
    ...report.metrics.map((name, metric) => ({ name, metric, of: (t) => t.metrics[metric] })),
    ...present(others).filter(({ name }) => !report.metrics.includes(name)),
  ];
}

const frontTitle = () => (objectives.length > 1 ? "Front" : "Trials");

/** Trace the edge of what a front dominates, or with one objective the best so far. */
function staircase(run, drawn, x, y) {
  if (objectives.length === 1 && y.metric === 0 && x.isId) {
    const records = [];
    for (const trial of drawn.filter(isComplete)) {
      if (!records.length || bestFirst(trial, records.at(-1)) < 0) records.push(trial);
    }
    const corners = records.map((trial) => [trial.id, y.of(trial)]);
    return records.length ? [...corners, [run.trials.length - 1, y.of(records.at(-1))]] : [];
  }
  if (objectives.length !== 2 || x.name === y.name || !(x.metric < 2 && y.metric < 2)) return [];
  const along = run.front.filter(isKept).sort((a, b) => loss(a, x.metric) - loss(b, x.metric));
  return along.map((trial) => [x.of(trial), y.of(trial)]);
}

function frontFigure(drawn, x, y) {
  const size = markerSize(drawn.length);
  const behind = [];
  const ahead = [];
  runs.forEach((run, index) => {
    const own = drawn.filter((trial) => trial.run === run);
    const part = (name) =>
      comparing ? { legendgroup: `run${index}` } : { name, legendgroup: name, showlegend: true };
    const quiet = comparing ? { color: run.colour, opacity: 0.3 } : { color: colours.faint };
    const pruned = own.filter((trial) => !isComplete(trial));
    const others = own.filter((trial) => isComplete(trial) && !trial.pareto);
    behind.push(
      points(pruned, x.of, y.of, { ...quiet, size, symbol: "circle-open" }, part("pruned")),
      points(others, x.of, y.of, { opacity: 0.75, ...quiet, size }, part("complete")),
    );

    const front = own.filter((trial) => trial.pareto);
    const group = part(frontName);
    const marker = { size: size + 3, color: run.colour, line: { color: colours.card, width: 1 } };
    const errors = front.map((trial) => errorOf(trial, y.metric));
    const bars = { color: `${run.colour}28`, thickness: size - 1, width: 0 };
    const error_y = { array: errors, visible: errors.some(Boolean), ...bars };
    const edge = { color: run.colour, width: 1.5, shape: "hv" };
    const entry = { ...group, showlegend: true, legendrank: 1 };
    if (comparing) entry.name = plain(run.name);
    ahead.push(
      lines([staircase(run, own, x, y)], edge, { legendgroup: group.legendgroup }),
      ...fromScratch(own, x, y, run.colour, part("from scratch")),
      points(front, x.of, y.of, marker, { ...entry, error_y }),
    );
  });
  return [
    [...behind, ...ahead, ring(drawn, x.of, y.of, size + 12)],
    {
      xaxis: axis(x.name, scaleOf(x.log)),
      yaxis: axis(y.name, scaleOf(y.log)),
    },
  ];
}

/** Mark where retraining put the confirmed trials, each tied to where the search did. */
function fromScratch(trials, x, y, color, legend) {
  const again = (measure) => (trial) => trial.confirmed[measure.metric] ?? measure.of(trial);
  const confirmed = trials.filter((trial) => trial.confirmed);
  const ties = confirmed.map((t) => [[x.of(t), y.of(t)], [again(x)(t), again(y)(t)]]);
  return [
    lines(ties, { color, width: 1, dash: "dot" }, { legendgroup: legend.legendgroup }),
    points(confirmed, again(x), again(y), { color, size: 9, symbol: "diamond-open" }, legend),
  ];
}

function frontNote() {
  const aims = objectives.map(
    (metric) => `${report.maximize[metric] ? "higher" : "lower"} ${report.metrics[metric]}`,
  );
  const hidden = objectives.length > 2 ? " A point may owe its place to an axis not shown." : "";
  const diamonds = comparing && everyTrial.some((trial) => trial.confirmed);
  return [
    `Better is ${new Intl.ListFormat("en").format(aims)}.${hidden} Click a point to see its trial.`,
    everyTrial.some((trial) => trial.se) && " Pale bars reach one standard error each way.",
    diamonds && " Diamonds are scores from scratch.",
  ];
}

/** Give the measure on the "x" or "y" axis, with whether it is `log` and with its `controls`. */
function frontAxis(view, letter, first) {
  const all = measures();
  const names = all.map(({ name }) => name);
  const measure = all[names.indexOf(view.among(letter, names, names[first]))];
  const values = present(everyTrial.filter(isComplete).map(measure.of));
  const scale = `log ${letter}`;
  const log = view.get(scale, "metric" in measure && wantsLog(values));
  const controls = h(
    "span.together",
    menu(letter, names, measure.name, (name) => view.set({ [letter]: name, [scale]: null })),
    checkbox("log", log, (checked) => view.set({ [scale]: checked })),
  );
  return { ...measure, log, controls };
}

function frontSection() {
  if (!everyTrial.some(isComplete)) return [head(frontTitle()), empty("No trial is complete yet.")];
  const view = viewOf("front");
  const x = frontAxis(view, "x", objectives.length > 1 ? 1 : report.metrics.length);
  const y = frontAxis(view, "y", 0);
  const placed = (trial) => isKept(trial) && x.of(trial) !== null && y.of(trial) !== null;
  const scored = everyTrial.filter((t) => placed(t) && (isComplete(t) || t.state === "pruned"));
  const { far, control } = outlierSwitch(view, scored, y.metric);
  return [
    head(frontTitle(), frontNote(), control, x.controls, y.controls),
    chart(view, 370, () => frontFigure(scored.filter((trial) => !far.has(trial)), x, y)),
  ];
}
