// The chosen trial: its panel, and the drawings of its cells or phases.

function part(title, content) {
  return content.hasChildNodes() && h("div.part", h("h3", title), content);
}

function folded(title, content) {
  return h("details.part", h("summary", title), content);
}

function standing(trial) {
  const best = objectives.length > 1 ? "on the front" : "best";
  return trial.pareto ? h("span.badge.front", best) : h(`span.badge.${trial.state}`, trial.state);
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
    trial.generation > 0 && ["generation", trial.generation],
    ["parents", trialLinks(trial.parents.map((id) => trials[id]))],
    ["children", [trialLinks(children.slice(0, 20)), children.length > 20 && ", …"]],
    isFinished(trial) && ["time", duration(trial.seconds)],
    trial.attempts > 1 && ["attempts", trial.attempts],
    ["worker", trial.worker],
    ["origin", trial.origin],
  ]);
}

/** A metric, and beside a count that is shown as `276k`, all its digits. */
function fullScore(trial, metric) {
  const value = trial.metrics[metric];
  const rounded = isCost(report.metrics[metric]) && Math.abs(value) >= 1000;
  return [score(trial, metric), rounded && h("small", ` (${exact(value)})`)];
}

const filteredOut = h("p.caution", "The filter leaves this trial out of the table and the charts.");

function markFilteredOut() {
  filteredOut.hidden = isKept(shown.trial);
}

function drawTrial() {
  const { trial } = shown;
  byId("architecture").hidden ||= !trial;
  if (!trial) return fill(byId("trial"), empty("No trial has started yet."));

  const scores = report.metrics.map((name, metric) => [name, fullScore(trial, metric)]);
  const again = trial.confirmed?.map((value, m) => [report.metrics[m], metricText(m, value)]);
  const genes = report.genes.map((name, gene) => [name, trial.genes[gene]]);
  const genome = facts(genes.map(([name, value]) => [name, value === "" ? '""' : value]));
  const size = genome.childElementCount;
  const later = h("div");
  fill(
    byId("trial"),
    head(`Trial ${trial.id}`, comparing && trial.run.name, standing(trial)),
    filteredOut,
    facts(scores.slice(0, objectives.length), "figures"),
    trial.error && h("pre", trial.error),
    trial.rerun && afterFailure(trial),
    again && part("From scratch", facts(again)),
    size <= FEW_GENES && part("Genome", genome),
    part("Training", descent(trial)),
    changeParts(trial),
    part("Other metrics", facts(scores.slice(objectives.length))),
    trial.run.argument && isComplete(trial) && nextCommand(trial),
    size > FEW_GENES && folded(`Genome (${size} genes)`, genome),
    later,
  );
  markFilteredOut();
  extrasOf(trial).then(({ drawings, details, log }) => {
    if (trial !== shown.trial) return;
    const end = h("pre", log);
    fill(later, log && part("End of its log", end), folded("Details", facts(details)));
    end.scrollTop = end.scrollHeight;
    drawArchitecture(trial, drawings);
  });
}

function drawArchitecture(trial, drawings) {
  const figures = drawings.map(([title, source]) => {
    const svg = new DOMParser().parseFromString(source, "image/svg+xml").documentElement;
    svg.setAttribute("role", "img");
    svg.setAttribute("aria-label", title);
    const style = `--width: ${svg.getAttribute("width")}`;
    return h("figure", { style }, h("figcaption", title), svg);
  });
  fill(byId("architecture"), head(`Architecture of trial ${trial.id}`), h("div.drawings", figures));
  byId("architecture").hidden = !figures.length;
}
