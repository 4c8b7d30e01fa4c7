// Every trial on two axes, with each run's front picked out.

const measures = present([
  report.metrics.map((name, metric) => ({ name, metric, of: (trial) => trial.metrics[metric] })),
  { name: "trial", of: (trial) => trial.id },
  countsEpochs && { name: "lineage_epochs", of: (trial) => trial.lineage_epochs },
]);

/** The edge of what a front dominates, or with one objective the best so far. */
function staircase(run, drawn, x, y) {
  if (objectives.length === 1 && y.metric === 0 && x === measures[report.metrics.length]) {
    const records = [];
    for (const trial of drawn.filter(isComplete)) {
      if (!records.length || bestFirst(trial, records.at(-1)) < 0) records.push(trial);
    }
    const corners = records.map((trial) => [trial.id, y.of(trial)]);
    return records.length ? [...corners, [run.trials.length - 1, y.of(records.at(-1))]] : [];
  }
  if (objectives.length !== 2 || x === y || !(x.metric < 2 && y.metric < 2)) return [];
  const along = run.front.filter(isKept).sort((a, b) => loss(a, x.metric) - loss(b, x.metric));
  return along.map((trial) => [x.of(trial), y.of(trial)]);
}

function frontFigure({ x, y, logX, logY, wide }) {
  const placed = (trial) => x.of(trial) !== null && y.of(trial) !== null;
  const scored = everyTrial.filter((t) => placed(t) && (isComplete(t) || t.state === "pruned"));
  const drawn = wide.keep(scored.filter(isKept), y.metric);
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
    const group = part(FRONT);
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
      xaxis: axis(x.name, scaleOf(logX)),
      yaxis: axis(y.name, scaleOf(logY)),
      uirevision: JSON.stringify([x.name, y.name, logX, logY, wide.control.checked]),
    },
  ];
}

/** Where retraining put the confirmed trials, each tied to where the search did. */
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

function drawFront() {
  const title = objectives.length > 1 ? "Front" : "Trials";
  const complete = everyTrial.filter(isComplete);
  if (!complete.length) return fill(byId("front"), head(title), empty("No trial is complete yet."));

  const view = { wide: outlierSwitch(() => repaint(plot)) };
  const plot = chart(370, () => frontFigure(view));
  const control = (name, first) => {
    const [key, logKey] = [name.toLowerCase(), `log${name}`];
    const log = checkbox("log", false, (checked) => {
      view[logKey] = checked;
      repaint(plot);
    });
    const use = (index) => {
      view[key] = measures[index];
      const values = complete.map(view[key].of).filter((value) => value !== null);
      view[logKey] = log.control.checked = wantsLog(values) && index < report.metrics.length;
      repaint(plot);
    };
    use(first);
    const names = measures.map((measure) => measure.name);
    return h("span.together", menu(key, names, first, use), log);
  };
  const across = objectives.length > 1 ? 1 : report.metrics.length;
  const controls = [view.wide, control("X", across), control("Y", 0)];
  return fill(byId("front"), head(title, frontNote(), controls), plot);
}
