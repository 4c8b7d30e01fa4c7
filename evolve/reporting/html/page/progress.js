// How each run's hypervolume grew. With one objective that is the best value so far, shown as such.

function progressFigure(clock) {
  const alone = objectives.length === 1;
  const longest = Math.max(...runs.map((run) => run.progress.at(-1)?.[clock] ?? 0));
  const [unit, size] = clock === "trials" ? [null, 1] : timeUnit(longest);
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
    const legendgroup = `run${index}`;
    const entry = { legendgroup, name: plain(run.name), showlegend: comparing };
    const [kept, opacity] = [trials.filter(isKept), isFiltered() ? 0.3 : 1];
    return [
      lines([path], { color: run.colour, width: 2, shape: "hv" }, { ...entry, opacity }),
      points(kept, x, y, { color: run.colour, size: kept.length > 60 ? 2 : 6 }, { legendgroup }),
    ];
  });
  const title = { trials: "trials finished", compute: "compute", seconds: "running time" }[clock];
  return [
    traces,
    {
      xaxis: axis(unit ? `${title}, ${unit}` : title, { rangemode: "tozero" }),
      yaxis: alone ? axis(report.metrics[0], scaleOf(wantsLog(heights))) : axis("hypervolume"),
      uirevision: clock,
    },
  ];
}

function drawProgress() {
  const section = byId("progress");
  section.hidden = !everyTrial.some(isComplete);
  let clock = "compute";
  const timed = chart(280, () => progressFigure(clock));
  const clocks = menu("against", ["compute", "running time"], 0, (index) => {
    clock = ["compute", "seconds"][index];
    repaint(timed);
  });
  const what =
    objectives.length > 1
      ? "Hypervolume is the share that the front dominates of a box around every trial here."
      : `The best ${report.metrics[0]} so far.`;
  const filtered = h(
    "span.when-filtered",
    " The line is the whole run's. The filter's trials are marked where they improved on it.",
  );
  fill(
    section,
    head("Progress", [what, " Compute is the sum of the workers' time.", filtered], clocks),
    h("div.pair", chart(280, () => progressFigure("trials")), timed),
  );
}
