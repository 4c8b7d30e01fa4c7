// Gene importance (see importance.py), beside the objective plotted against one gene.

const MOST_BARS = 12;
const MOST_LEVELS = 12;
const LINEAGE = -1;

const geneName = (gene) => (gene === LINEAGE ? "lineage_epochs" : report.genes[gene]);
const geneValue = (gene) => (t) => (gene === LINEAGE ? t.lineage_epochs : t.genes[gene]);

function importanceFigure(bars, chosen) {
  const trace = {
    type: "bar",
    orientation: "h",
    x: bars.map(([, share]) => share),
    y: bars.map((_, index) => index),
    width: Math.min(0.62, 0.1 * bars.length),
    marker: { color: bars.map(([gene]) => (gene === chosen ? shown.run.colour : colours.faint)) },
    hoverinfo: "none",
  };
  const range = [0, Math.max(0.1, 1.05 * bars[0][1])];
  return [
    [trace],
    {
      xaxis: axis("added error without the gene", { tickformat: "~%", range, fixedrange: true }),
      yaxis: axis("", { ...rowsNamed(bars.map(([gene]) => geneName(gene))), fixedrange: true }),
      hovermode: "y",
    },
  ];
}

/** Give a gene's axis, and the function that places a trial on it. The filter changes neither. */
function geneAxis(view, gene) {
  const value = geneValue(gene);
  const active = shown.run.trials.filter((trial) => value(trial) !== null);
  const sorted = [...new Set(active.sort(byColumn({ value }, false)).map(value))];
  const numbers = sorted.every((level) => typeof level === "number");
  if (view.get("continuous", numbers && sorted.length > MOST_LEVELS)) {
    const log = gene !== LINEAGE && wantsLog(sorted) && !sorted.every(Number.isInteger);
    return [axis(geneName(gene), scaleOf(view.get("logX", log))), value];
  }
  const levels = [...new Set([...view.get("levels", sorted), ...sorted])];
  const place = new Map(levels.map((level, index) => [level, index]));
  // Multiples of the golden ratio spread a level's trials evenly, and the same way each time.
  const jitter = (trial) => 0.3 * (((trial.id * 0.618034) % 1) - 0.5);
  const x = (trial) => place.get(value(trial)) + jitter(trial);
  return [axis(geneName(gene), labelled(levels.map(brief))), x];
}

/** Find a height a little worse than all of these, for trials that have no place on the scale. */
function beyondWorst(heights, maximize, log) {
  const [scale, unscale] = log ? [Math.log, Math.exp] : [Number, Number];
  const sorted = Float64Array.from(heights, scale).filter(Number.isFinite).sort();
  const [low = 0, high = 0] = [sorted[0], sorted.at(-1)];
  const margin = 0.12 * (high - low || 1);
  return unscale(maximize ? low - margin : high + margin);
}

function sliceFigure(view, metric, gene, trials, far) {
  const [xaxis, x] = geneAxis(view, gene);
  const y = (trial) => trial.metrics[metric];
  const placed = trials.filter((trial) => y(trial) !== null && !far.has(trial));
  const log = view.get("logY", wantsLog(placed.map(y)));
  const edge = view.get("edge", beyondWorst(placed.map(y), report.maximize[metric], log));
  const size = markerSize(trials.length);
  const marks = (name, among, height, marker) =>
    points(among, x, height, { size, color: colours.faint, ...marker }, { name, showlegend: true });
  const unscored = (failed) =>
    trials.filter((trial) => y(trial) === null && (trial.state === "failed") === failed);
  const prominent = { size: size + 1, color: shown.run.colour };
  const away = report.maximize[metric] ? "triangle-down" : "triangle-up";
  return [
    [
      marks("pruned", placed.filter((t) => !isComplete(t)), y, { symbol: "circle-open" }),
      marks("complete", placed.filter((t) => isComplete(t) && !t.pareto), y, { opacity: 0.75 }),
      marks("outlier", [...far], () => edge, { symbol: away }),
      marks("no value", unscored(false), () => edge, { symbol: "x" }),
      marks("failed", unscored(true), () => edge, { symbol: "x", color: colours.bad }),
      marks(frontName, placed.filter((trial) => trial.pareto), y, prominent),
      ring(placed, x, y, size + 9),
    ],
    { xaxis, yaxis: axis(report.metrics[metric], scaleOf(log)) },
  ];
}

function genesSection() {
  const { run } = shown;
  if (!run.trials.length) return null;
  const view = viewOf("genes", run);
  const aims = objectives.map((metric) => report.metrics[metric]);
  const metric = aims.indexOf(view.among("metric", aims));
  const metrics = menu("for", aims, aims[metric], (name) => view.set({ metric: name, gene: null }));
  const title = ofRun("Gene importance");
  const found = run.importance[metric];
  if (!found) {
    const why = "This needs 12 finished trials, among which the genes and the objective vary.";
    return head(title, why, metrics);
  }

  const names = found.genes.map(([gene]) => geneName(gene));
  const [gene] = found.genes[names.indexOf(view.among("gene", names))];
  const pick = (name) => view.set({ gene: name });
  const kept = run.trials.filter(isKept);
  const trials = kept.filter((trial) => geneValue(gene)(trial) !== null);
  const { far, control } = outlierSwitch(view, trials, metric);
  const inactive = kept.length - trials.length;
  const note = [
    `A model fitted to ${several(found.trials, "trial")} explains ${percent(found.explained)} of`,
    ` the variance of ${aims[metric]} among unseen ones.`,
    found.doubt && h("b", ` ${found.doubt}`),
    " Click a bar to plot its gene.",
    inactive > 0 && ` It is inactive in ${several(inactive, "trial")}.`,
    isFiltered() && " The bars ignore the filter.",
  ];
  const ranking = () => importanceFigure(found.genes.slice(0, MOST_BARS), gene);
  return [
    head(title, note, control, menu("gene", names, geneName(gene), pick), metrics),
    h(
      "div.pair",
      chart(viewOf("ranking"), 320, ranking, (index) => pick(names[index])),
      chart(view, 320, () => sliceFigure(view, metric, gene, trials, far)),
    ),
  ];
}
