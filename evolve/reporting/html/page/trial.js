// The chosen trial: its panel, and the drawings of its cells or phases.

const FEW_GENES = 12;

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
    trial.state !== "running" && ["time", duration(trial.seconds)],
    trial.attempts > 1 && ["attempts", trial.attempts],
    ["worker", trial.worker],
  ]);
}

function nextCommand(trial) {
  const target = `${trial.run.argument} --trial ${trial.id}`;
  const [title, command] = trial.stored
    ? ["Take this model away", `evolve export ${target} --out model`]
    : ["Its weights were not kept", `evolve retrain ${target}`];
  // In pieces, so that a line never breaks inside a flag.
  return part(title, h("pre.command", command.split(/(?<= )(?=--)/).map((p) => h("span", p))));
}

function drawTrial() {
  const { trial } = shown;
  byId("architecture").hidden ||= !trial;
  if (!trial) return fill(byId("trial"), empty("No trial has started yet."));

  const scores = report.metrics.map((name, metric) => [name, score(trial, metric)]);
  const again = trial.confirmed?.map((value, m) => [report.metrics[m], metricText(m, value)]);
  const genes = report.genes.map((name, gene) => [name, trial.genes[gene]]);
  const genome = facts(genes.map(([name, value]) => [name, value === "" ? '""' : value]));
  const size = genome.childElementCount;
  const later = h("div");
  fill(
    byId("trial"),
    head(`Trial ${trial.id}`, comparing && trial.run.name, standing(trial)),
    facts(scores.slice(0, objectives.length), "figures"),
    trial.error && h("pre", trial.error),
    again && part("From scratch", facts(again)),
    size <= FEW_GENES && part("Genome", genome),
    part("Training", descent(trial)),
    part("Other metrics", facts(scores.slice(objectives.length))),
    trial.run.argument && isComplete(trial) && nextCommand(trial),
    size > FEW_GENES && folded(`Genome (${size} genes)`, genome),
    later,
  );
  extrasOf(trial).then(({ drawings, details, log }) => {
    if (trial !== shown.trial) return;
    fill(later, log && part("End of its log", h("pre", log)), folded("Details", facts(details)));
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
