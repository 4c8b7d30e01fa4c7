// Learning curves: the front's and the chosen trial's, over a sample of the rest.

const MOST_CURVES = 300;

/** List a curve's [x, y] pairs, from its length and evenly spaced values (see trials.py). */
function curveOf(trial, curve, alongLineage) {
  const [length, ...values] = trial.curves[curve];
  const before = alongLineage ? trial.lineage_epochs - trial.epochs : 0;
  const pace = countsEpochs && trial.epochs ? Math.ceil(trial.epochs) / length : 1;
  const end = (countsEpochs && trial.epochs) || length; // the last epoch may be a part of one
  return values.map((value, point) => {
    const reported = Math.floor((point * (length - 1)) / Math.max(values.length - 1, 1));
    return [before + Math.min((reported + 1) * pace, end), value];
  });
}

function thinned(trials) {
  const every = Math.ceil(trials.length / MOST_CURVES);
  return trials.filter((_, index) => index % every === 0);
}

function curvesFigure(view, curve, alongLineage, far) {
  const { run } = shown;
  const path = (trial) => curveOf(trial, curve, alongLineage);
  const reported = (trial) => isKept(trial) && trial.curves[curve][0] > 0;
  const hasDiverged = (trial) => trial.curves[curve].at(-1) === null;
  const all = run.trials.filter(reported);
  const diverged = thinned(all.filter(hasDiverged));
  const sound = all.filter((trial) => !hasDiverged(trial));
  const running = sound.filter((trial) => trial.state === "running");
  const rest = thinned(sound.filter((t) => t.state !== "running" && !t.pareto && !far.has(t)));
  const front = thinned(run.front.filter(reported));
  const line = shown.trial ? lineage(shown.trial).slice(0, alongLineage ? undefined : 1) : [];
  const group = (trials, name, color, width, opacity) => {
    const end = (part) => (trial) => path(trial).findLast(([, y]) => y !== null)?.[part] ?? null;
    const entry = { legendgroup: name, opacity };
    const symbol = trials.map((trial) => (hasDiverged(trial) ? "x" : "circle"));
    const size = trials.map((trial) => (hasDiverged(trial) ? 9 : 3 + width));
    return [
      lines(trials.map(path), { color, width }, { ...entry, name, showlegend: trials.length > 0 }),
      points(trials, end(0), end(1), { color, size, symbol, line: { width: 0 } }, entry),
    ];
  };
  const chosen = `trial ${shown.trial?.id}${line.length > 1 ? " and its donors" : ""}`;
  const drawn = [...rest, ...diverged, ...front, ...running];
  const values = present(drawn.flatMap(path).map(([, y]) => y));
  const name = report.curves[curve];
  const across = alongLineage ? "lineage_epochs" : countsEpochs ? "epoch" : "report";
  return [
    [
      ...group(rest, "others", colours.faint, 1, rest.length > 60 ? 0.4 : 0.7),
      ...group(diverged, "diverged to NaN", colours.bad, 1, 0.9),
      ...group(front, frontName, run.colour, 1.5, 0.9),
      ...group(running, "running", colours.ink, 1.5, 0.9),
      ...group(line.filter(reported), chosen, colours.chosen, 2.5, 1),
    ],
    {
      xaxis: axis(across, { rangemode: "tozero" }),
      yaxis: axis(name, scaleOf(view.get("log", !name.includes("acc") && wantsLog(values)))),
    },
  ];
}

function curvesSection() {
  const { trials } = shown.run;
  const first = report.curves.find((_, n) => trials.some((trial) => trial.curves[n][0] > 1));
  if (first === undefined) return null;
  const view = viewOf("curves", shown.run);
  const name = view.among("metric", report.curves, first);
  const curve = report.curves.indexOf(name);
  const inherits = trials.some((trial) => trial.donor !== null);
  const along = view.get("along", inherits);
  const reported = trials.filter((trial) => isKept(trial) && trial.curves[curve][0] > 0);
  const { far, control } = outlierSwitch(view, reported, 0);
  const note = [
    along && "Along the lineage, a child's epochs count on from its donor's. ",
    trials.length > MOST_CURVES && `At most ${MOST_CURVES} others are drawn, evenly spread. `,
    "Click the end of a curve to see its trial.",
  ];
  const controls = [
    control,
    inherits && checkbox("along the lineage", along, (checked) => view.set({ along: checked })),
    menu("metric", report.curves, name, (metric) => view.set({ metric })),
  ];
  return [
    head(ofRun("Learning curves"), note, controls),
    chart(view, 340, () => curvesFigure(view, curve, along, far)),
  ];
}
