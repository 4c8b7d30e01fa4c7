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

function sliceFigure({ metric, gene, wide }) {
  const value = geneValue(gene);
  const active = shown.run.trials.filter((trial) => isComplete(trial) && value(trial) !== null);
  const trials = wide.keep(active.filter(isKept), metric);
  const sorted = [...trials].sort(byColumn({ value }, false));
  const levels = [...new Set(sorted.map(value))];
  const continuous = levels.length > MOST_LEVELS && levels.every((l) => typeof l === "number");
  const place = new Map(levels.map((level, index) => [level, index]));
  // Multiples of the golden ratio spread a level's trials evenly, and the same way each time.
  const jitter = (trial) => 0.3 * (((trial.id * 0.618034) % 1) - 0.5);
  const x = continuous ? value : (trial) => place.get(value(trial)) + jitter(trial);
  const y = (trial) => trial.metrics[metric];
  const size = markerSize(trials.length);
  const scale = continuous
    ? scaleOf(gene !== LINEAGE && wantsLog(levels) && !levels.every(Number.isInteger))
    : labelled(levels.map(brief));
  return [
    [
      points(trials.filter((t) => !t.pareto), x, y, { size, color: colours.faint, opacity: 0.75 }),
      points(trials.filter((t) => t.pareto), x, y, { size: size + 1, color: shown.run.colour }),
      ring(trials, x, y, size + 9),
    ],
    {
      xaxis: axis(geneName(gene), scale),
      yaxis: axis(report.metrics[metric], scaleOf(wantsLog(trials.map(y)))),
      uirevision: `${gene} ${wide.control.checked}`,
    },
  ];
}

function drawGenes(metric = 0) {
  const section = byId("genes");
  section.metric = metric;
  const found = shown.run.importance[metric];
  const metrics = menu("for", objectives.map((m) => report.metrics[m]), metric, drawGenes);
  const title = ofRun("Gene importance");
  section.hidden = !shown.run.trials.length;
  if (!found) {
    const why = "This needs 12 trials with a value, among which the genes and the objective vary.";
    return fill(section, head(title, why, metrics));
  }

  const bars = found.genes.slice(0, MOST_BARS);
  const view = { metric, gene: bars[0][0], wide: outlierSwitch(() => repaint(slice)) };
  const names = found.genes.map(([gene]) => geneName(gene));
  const slice = chart(320, () => sliceFigure(view));
  const pick = (index) => {
    view.gene = found.genes[index][0];
    if (genes) genes.lastChild.selectedIndex = index;
    [ranking, slice].forEach(repaint);
  };
  const genes = menu("gene", names, 0, pick);
  const ranking = chart(320, () => importanceFigure(bars, view.gene), pick);
  const note = [
    `A model fitted to ${several(found.trials, "trial")} explains ${percent(found.explained)} of`,
    ` the variance of ${report.metrics[metric]} among unseen ones.`,
    found.doubt && h("b", ` ${found.doubt}`),
    " Click a bar to plot its gene.",
    h("span.when-filtered", " The bars ignore the filter."),
  ];
  const controls = [view.wide, genes, metrics];
  return fill(section, head(title, note, controls), h("div.pair", ranking, slice));
}
