// Learning curves: the front's and the chosen trial's, over a sample of the rest.

const MOST_CURVES = 300;

/** A curve's [x, y] pairs. It is stored as its length and evenly spaced values (see trials.py). */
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

function curvesFigure({ curve, alongLineage, wide }) {
  const { run } = shown;
  const path = (trial) => curveOf(trial, curve, alongLineage);
  const reported = (trial) => isKept(trial) && trial.curves[curve][0] > 0;
  const running = run.trials.filter((trial) => trial.state === "running" && reported(trial));
  const others = run.trials.filter((trial) => trial.state !== "running" && reported(trial));
  const rest = thinned(wide.keep(others, 0).filter((trial) => !trial.pareto));
  const front = thinned(run.front.filter(reported));
  const line = shown.trial ? lineage(shown.trial).slice(0, alongLineage ? undefined : 1) : [];
  const group = (trials, name, color, width, opacity) => {
    const end = (part) => (trial) => path(trial).at(-1)[part];
    const entry = { legendgroup: name, opacity };
    return [
      lines(trials.map(path), { color, width }, { ...entry, name, showlegend: trials.length > 0 }),
      points(trials, end(0), end(1), { color, size: 3 + width }, entry),
    ];
  };
  const chosen = `trial ${shown.trial?.id}${line.length > 1 ? " and its donors" : ""}`;
  const values = [...rest, ...front, ...running].flatMap(path).map(([, y]) => y).filter((y) => y !== null);
  const name = report.curves[curve];
  const across = alongLineage ? "lineage_epochs" : countsEpochs ? "epoch" : "report";
  return [
    [
      ...group(rest, "others", colours.faint, 1, rest.length > 60 ? 0.4 : 0.7),
      ...group(front, FRONT, run.colour, 1.5, 0.9),
      ...(running.length ? group(running, "running", colours.ink, 1.5, 0.9) : []),
      ...group(line.filter(reported), chosen, colours.chosen, 2.5, 1),
    ],
    {
      xaxis: axis(across, { rangemode: "tozero" }),
      yaxis: axis(name, scaleOf(!name.includes("acc") && wantsLog(values))),
      uirevision: `${curve} ${across} ${wide.control.checked}`,
    },
  ];
}

function drawCurves() {
  const { trials } = shown.run;
  const section = byId("curves");
  const first = report.curves.findIndex((_, n) => trials.some((trial) => trial.curves[n][0] > 1));
  section.hidden = first < 0;
  if (section.hidden) return fill(section);

  const view = { curve: first, alongLineage: trials.some((trial) => trial.donor !== null) };
  view.wide = outlierSwitch(() => repaint(plot));
  const plot = chart(340, () => curvesFigure(view));
  const set = (name) => (value) => {
    view[name] = value;
    repaint(plot);
  };
  const note = [
    view.alongLineage && "Along the lineage, a child's epochs count on from its donor's. ",
    trials.length > MOST_CURVES && `At most ${MOST_CURVES} others are drawn, evenly spread. `,
    "Click the end of a curve to see its trial.",
  ];
  const controls = [
    view.wide,
    view.alongLineage && checkbox("along the lineage", true, set("alongLineage")),
    menu("metric", report.curves, first, set("curve")),
  ];
  return fill(section, head(ofRun("Learning curves"), note, controls), plot);
}
