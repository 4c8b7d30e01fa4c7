// How each run's hypervolume grew. With one objective that is the best value so far, shown as such.

/** Draw the median of a group's seeds, in a band between their quartiles. */
function seedBand({ name, runs, bands, colour }, index, clock, size) {
  if (!bands) return [];
  const [x, low, median, high] = bands[clock];
  const legendgroup = `group${index}`;
  const steps = (y, width, more) => {
    const path = x.map((at, n) => [at / size, y[n]]);
    const trace = lines([path], { color: colour, width, shape: "hv" }, { legendgroup, ...more });
    return { ...trace, x: trace.x.slice(0, -1), y }; // a closing gap would break the fill
  };
  return [
    steps(low, 0),
    steps(high, 0, { fill: "tonexty", fillcolor: `${colour}30` }),
    steps(median, 2.5, { name: `${plain(name)} (${runs.length} seeds)`, showlegend: true }),
  ];
}

function progressFigure(view, clock) {
  const alone = objectives.length === 1;
  const longest = Math.max(...runs.map((run) => run.progress.at(-1)?.[clock] ?? 0));
  const [unit, size] = clock === "trials" ? [null, 1] : view.get("unit", timeUnit(longest));
  const heights = [];
  const traces = runs.flatMap((run, index) => {
    const gains = run.progress.filter((step) => step.id !== null);
    if (!gains.length) return [];
    const trials = gains.map((step) => run.trials[step.id]);
    const steps = new Map(gains.map((step) => [step.id, step]));
    const x = (trial) => steps.get(trial.id)[clock] / size;
    const y = (trial) => (alone ? trial.metrics[0] : steps.get(trial.id).hypervolume);
    const path = trials.map((trial) => [x(trial), y(trial)]);
    heights.push(...trials.map(y));
    path.push([run.progress.at(-1)[clock] / size, path.at(-1)[1]]);
    const group = report.groups.findIndex(({ runs, bands }) => bands && runs.includes(index));
    const seed = group >= 0;
    const legendgroup = seed ? `group${group}` : `run${index}`;
    const entry = { legendgroup, name: plain(run.name), showlegend: comparing && !seed };
    const [kept, opacity] = [trials.filter(isKept), isFiltered() || seed ? 0.3 : 1];
    const dots = { color: run.colour, size: kept.length > 60 || seed ? 2 : 6 };
    return [
      lines([path], { color: run.colour, width: seed ? 1 : 2, shape: "hv" }, { ...entry, opacity }),
      points(kept, x, y, dots, { legendgroup }),
    ];
  });
  const log = view.get("log", wantsLog(heights));
  const title = { trials: "trials finished", compute: "compute", seconds: "running time" }[clock];
  return [
    [...traces, ...report.groups.flatMap((group, index) => seedBand(group, index, clock, size))],
    {
      xaxis: axis(unit ? `${title}, ${unit}` : title, { rangemode: "tozero" }),
      yaxis: alone ? axis(report.metrics[0], scaleOf(log)) : axis("hypervolume"),
    },
  ];
}

function progressSection() {
  if (!everyTrial.some(isComplete)) return null;
  const [counted, timed] = [viewOf("progress by trials"), viewOf("progress by time")];
  const clocks = { compute: "compute", "running time": "seconds" };
  const against = timed.get("against", "compute");
  const control = menu("against", Object.keys(clocks), against, (to) => timed.set({ against: to }));
  const what =
    objectives.length > 1
      ? "Hypervolume is the share that the front dominates of a box around every trial here."
      : `The best ${report.metrics[0]} so far.`;
  const seeds =
    report.groups.some(({ bands }) => bands) &&
    " Seeds are shown with their median, in a band between the quartiles.";
  const filtered =
    isFiltered() &&
    " The line is the whole run's. The filter's trials are marked where they improved on it.";
  return [
    head("Progress", [what, " Compute is the sum of the workers' time.", seeds, filtered], control),
    h(
      "div.pair",
      chart(counted, 280, () => progressFigure(counted, "trials")),
      chart(timed, 280, () => progressFigure(timed, clocks[against])),
    ),
  ];
}
