// The chosen trial: its panel, and the drawings of its cells or phases.

function part(title, content) {
  return content.children.length > 0 && h("div.part", { key: title }, h("h3", title), content);
}

function folded(title, content, open = false) {
  return h("details.part", { key: title, open }, h("summary", title), content);
}

/** List the words for where a trial stands, the most telling first. The filter knows them all. */
function standings(trial) {
  return present([isBest(trial) && "best", trial.pareto && "on the front", trial.state]);
}

function standingBadge(trial) {
  return h(`span.badge.${trial.pareto ? "front" : trial.state}`, standings(trial)[0]);
}

function descent(trial) {
  const { trials } = trial.run;
  const children = trials.filter((t) => t.donor === trial.id || t.parents.includes(trial.id));
  return facts([
    countsEpochs && ["lineage_epochs", brief(trial.lineage_epochs)],
    trial.epochs > 0 && [countsEpochs ? "epochs" : "reports", brief(trial.epochs)],
    trial.donor !== null && [
      "inherited",
      [`${percent(trial.inherited)} from `, trialLinks([trials[trial.donor]])],
    ],
    trial.teacher !== null && ["distilled from", trialLinks([trials[trial.teacher]])],
    trial.generation > 0 && ["generation", trial.generation],
    ["parents", trialLinks(trial.parents.map((id) => trials[id]))],
    ["children", [trialLinks(children.slice(0, 20)), children.length > 20 && ", …"]],
    isFinished(trial) && ["time", duration(trial.seconds)],
    trial.attempts > 1 && ["attempts", trial.attempts],
    ["worker", trial.worker],
    ["origin", trial.origin],
  ]);
}

/** Show a metric, with all its digits if it is a count that is rounded as in `276k`. */
function fullScore(trial, metric) {
  const value = trial.metrics[metric];
  const rounded = isCost(report.metrics[metric]) && Math.abs(value) >= 1000;
  return [score(trial, metric), rounded && h("small", ` (${exact(value)})`)];
}

/** The last `trial` whose pack was opened, with its `figures`, `details` and `log`. */
let unpacked = null;

function drawingFigure([title, source]) {
  const svg = new DOMParser().parseFromString(source, "image/svg+xml").documentElement;
  svg.setAttribute("role", "img");
  svg.setAttribute("aria-label", title);
  const style = `--width: ${svg.getAttribute("width")}`;
  return h("figure", { style }, h("figcaption", title), svg);
}

async function unpack(trial) {
  const { drawings, details, log } = await extrasOf(trial);
  if (trial !== shown.trial || trial === unpacked?.trial) return;
  unpacked = { trial, details, log, figures: drawings.map(drawingFigure) };
  keepingFocus(drawTrial);
}

function trialPanel(trial, extras) {
  const scores = report.metrics.map((name, metric) => [name, fullScore(trial, metric)]);
  const again = trial.confirmed?.map((value, m) => [report.metrics[m], metricText(m, value)]);
  const genes = report.genes.map((name, gene) => [name, trial.genes[gene]]);
  const genome = facts(genes.map(([name, value]) => [name, value === "" ? '""' : value]));
  const size = genome.children.length;
  // A trial that the filter rules out offers no command, so that nobody exports it by mistake.
  const kept = isKept(trial);
  return [
    head(`Trial ${trial.id}`, comparing && trial.run.name, standingBadge(trial)),
    !kept && h("p.caution", "The filter leaves this trial out of the table and the charts."),
    facts(scores.slice(0, objectives.length), "figures"),
    trial.error && h("pre", trial.error),
    kept && trial.rerun && afterFailure(trial),
    again && part("From scratch", facts(again)),
    size <= FEW_GENES && part("Genome", genome),
    part("Training", descent(trial)),
    changeParts(trial),
    part("Other metrics", facts(scores.slice(objectives.length))),
    kept && trial.run.argument && isComplete(trial) && nextCommand(trial),
    size > FEW_GENES && folded(`Genome (${size} genes)`, genome),
    extras?.log && part("End of its log", h("pre.log", h("span", extras.log))),
    extras && folded("Details", facts(extras.details)),
  ];
}

function drawTrial() {
  const { trial } = shown;
  if (trial && trial !== unpacked?.trial) unpack(trial);
  // While a pack is being opened, an earlier copy of the same trial's extras stands in.
  const isSame = (other) => other?.id === trial.id && other.run.name === trial.run.name;
  const panel = trial && trialPanel(trial, isSame(unpacked?.trial) && unpacked);
  fill(byId("trial"), panel ?? empty("No trial has started yet."));
  const drawn = trial && unpacked?.figures.length > 0;
  const title = `Architecture of trial ${unpacked?.trial.id}`;
  fillSection("architecture", drawn && [head(title), h("div.drawings", unpacked.figures)]);
}
