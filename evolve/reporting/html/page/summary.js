// The page's opening, and the settings at its end.

function tally(run) {
  const counts = ["running", "interrupted", "pruned", "failed"].map((state) => [
    run.trials.filter((trial) => trial.state === state).length,
    state,
  ]);
  return counts.filter(([count]) => count).map(([count, state]) => `${whole(count)} ${state}`);
}

function trialCount({ trials, budget }) {
  const own = trials.filter(({ origin }) => !["imported", "guide"].includes(origin)).length;
  const imported = own < trials.length ? ` + ${whole(trials.length - own)} imported` : "";
  return whole(own) + (budget > own ? ` of ${whole(budget)}` : "") + imported;
}

function runFigures(run) {
  const [best] = run.front;
  const behind = best && countsEpochs && `, ${brief(best.lineage_epochs)} lineage epochs`;
  const figure = (name, value, detail) => [name, [value, h("small", detail || "\u00a0")]];
  const workers = new Set(run.trials.map((trial) => trial.worker).filter(Boolean)).size;
  return facts(
    [
      best && figure(
        `Best ${shorten(report.metrics[0], 30)}`,
        metricText(0, best.metrics[0]),
        [`trial ${best.id}`, behind],
      ),
      best && objectives.length > 1 && figure("On the front", whole(run.front.length)),
      figure("Trials", trialCount(run), tally(run).join(", ")),
      figure("Running time", duration(run.seconds), workers > 0 && several(workers, "worker")),
      figure("Compute", duration(run.compute), "of workers' time"),
    ],
    "figures",
  );
}

function runTable() {
  const ofBest = (cell) => (run) => run.front.length > 0 && cell(run.front[0]);
  const columns = present([
    { title: "run", left: true, cell: (run) => [dot(run.colour), run.name] },
    { title: "strategy", left: true, cell: (run) => run.strategy },
    { title: "trials", left: true, cell: (run) => [trialCount(run), ...tally(run)].join(", ") },
    { title: `best ${report.metrics[0]}`, cell: ofBest((best) => score(best, 0)) },
    countsEpochs && { title: "lineage_epochs", cell: ofBest((best) => brief(best.lineage_epochs)) },
    objectives.length > 1 && [
      { title: "on the front", cell: (run) => run.front.length },
      { title: "hypervolume", cell: (run) => run.progress.at(-1)?.hypervolume?.toFixed(3) },
    ],
    { title: "running time", cell: (run) => duration(run.seconds) },
    { title: "compute", cell: (run) => duration(run.compute) },
  ]);
  const row = (tag, cell) => h("tr", columns.map((c) => h(c.left ? `${tag}.left` : tag, cell(c))));
  const rows = runs.map((run) => row("td", (column) => column.cell(run)));
  const table = h("table", h("thead", row("th", (column) => column.title)), h("tbody", rows));
  return h("div.scroll", { id: "runs" }, table);
}

function drawSummary() {
  const what = [...new Set(runs.map((run) => run.what))].join("; ");
  const about = present([what, !comparing && runs[0].strategy, `as of ${report.written}`]);
  fill(
    byId("summary"),
    h(
      "div.opening",
      h("div", h("h1", report.title), h("p.note", about.join(" · "))),
      !comparing && runFigures(runs[0]),
    ),
    report.cautions.map((caution) => h("p.caution", caution)),
    comparing && runTable(),
  );
}

/** Beside the links, so that it is in view with whichever chart the filter has thinned. */
function drawFilterNotice() {
  const onclick = () => {
    setFilter({ query: "", front: false });
    focusOn(byId("links"));
  };
  const count = `${whole(filter.kept.size)} of ${whole(everyTrial.length)}`;
  const title = present([filter.query, filter.front && "front only"]).join(", ");
  const clear = h("button.link", { onclick }, "Show all");
  fill(byId("filtered"), h("span.badge.chosen", { title }, count), clear).hidden = !isFiltered();
}

function drawSettings() {
  const values = runs.map((run) => new Map(run.settings));
  const chosen = new Set(runs.flatMap((run) => run.chosen));
  const names = [...new Set(values.flatMap((settings) => [...settings.keys()]))];
  const body = h("tbody");
  const row = (name) => {
    const cells = values.map((settings) => String(settings.get(name) ?? ""));
    const differs = name !== "run id" && new Set(cells).size > 1;
    return h(differs ? "tr.differs" : "tr", h("td", name), cells.map((cell) => h("td", cell)));
  };
  const list = (all) => fill(body, names.filter((name) => all || chosen.has(name)).map(row));
  const header = comparing && h("thead", h("tr", h("th"), runs.map((run) => h("th", run.name))));
  fill(
    byId("settings"),
    head(
      "Settings",
      comparing && "Those that differ between the runs are in bold.",
      checkbox("with defaults", false, list),
    ),
    h("div.scroll", h("table", header, list(false))),
  );
}
