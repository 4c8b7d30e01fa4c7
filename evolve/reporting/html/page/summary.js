// The page's opening. Its counts, time and state are those of `evolve status` (see activity.py).

function tally({ live, pruned, failed, running, enqueued }) {
  const counts = { [live ? "running" : "interrupted"]: running.length, pruned, failed, enqueued };
  const given = Object.entries(counts).filter(([, count]) => count);
  return given.map(([state, count]) => `${whole(count)} ${state}`);
}

function trialCount({ finished, budget, imported }) {
  const more = imported ? ` + ${whole(imported)} imported` : "";
  return whole(finished) + (budget ? ` of ${whole(budget)}` : "") + more;
}

function runFigures({ best, front, status, trials, compute }) {
  const behind = best && countsEpochs && `, ${brief(best.lineage_epochs)} lineage epochs`;
  const figure = (name, value, detail) => [name, [value, h("small", detail || "\u00a0")]];
  const workers = status.workers.length || new Set(present(trials.map((t) => t.worker))).size;
  return facts(
    [
      best && figure(
        `Best ${shorten(report.metrics[0], 30)}`,
        metricText(0, best.metrics[0]),
        [`trial ${best.id}`, behind],
      ),
      best && objectives.length > 1 && figure("On the front", whole(front.length)),
      figure("Trials", trialCount(status), tally(status).join(", ")),
      figure("Running time", duration(status.seconds), workers > 0 && several(workers, "worker")),
      figure("Compute", duration(compute), "of workers' time"),
    ],
    "figures",
  );
}

function runTable() {
  const ofBest = (cell) => (run) => run.best && cell(run.best);
  const counts = ({ status }) => [trialCount(status), ...tally(status)].join(", ");
  const columns = present([
    { title: "run", left: true, cell: (run) => [dot(run.colour), run.name] },
    { title: "strategy", left: true, cell: (run) => run.strategy },
    { title: "trials", left: true, cell: counts },
    { title: `best ${report.metrics[0]}`, cell: ofBest((best) => score(best, 0)) },
    countsEpochs && { title: "lineage_epochs", cell: ofBest((best) => brief(best.lineage_epochs)) },
    objectives.length > 1 && [
      { title: "on the front", cell: (run) => run.front.length },
      { title: "hypervolume", cell: (run) => run.progress.at(-1)?.hypervolume?.toFixed(3) },
    ],
    { title: "running time", cell: (run) => duration(run.status.seconds) },
    { title: "compute", cell: (run) => duration(run.compute) },
  ]);
  return h("div.scroll", { id: "runs" }, simpleTable(columns, runs, (run) => run.name));
}

/** List each worker's trial with its latest values, and the commands that stop it or the run. */
function activity({ trials, status: { workers, running, stop } }) {
  const idle = workers.filter((worker) => !running.some((trial) => trial.worker === worker));
  const rows = [...running, ...idle.map((worker) => ({ worker }))];
  rows.sort((a, b) => !a.worker - !b.worker || collator.compare(a.worker, b.worker));
  const ofTrial = (cell) => (row) => "id" in row && cell(row);
  // The status is newer than the report, which may not have the trial yet.
  const link = ({ id }) => (trials[id] ? trialLinks([trials[id]]) : id);
  const latest = ([name, value]) => [
    h("small", ` ${name} `),
    value === null ? h("span.latest.diverged", "NaN") : h("span.latest", brief(value)),
  ];
  const stopTrial = ({ id }) => copyButton(`${stop} --trial ${id}`, "Copy stop command");
  const columns = present([
    { title: "worker", left: true, cell: (row) => row.worker ?? "queued" },
    { title: "trial", left: true, cell: (row) => ("id" in row ? link(row) : "waiting") },
    { title: "reports", left: true, cell: ofTrial((row) => row.reports) },
    { title: "latest", left: true, cell: ofTrial((row) => row.latest.map(latest)) },
    stop && { title: "", cell: ofTrial(stopTrial) },
  ]);
  const note = "This stops the run so that it can be resumed. Add --trial ID to stop one trial.";
  return h(
    "section",
    { id: "activity" },
    head("Running now"),
    h("div.scroll", simpleTable(columns, rows, (row) => row.id ?? row.worker)),
    stop && [copyable(stop, "stop"), h("p.note", note)],
  );
}

function drawSummary() {
  const [run] = runs;
  const what = [...new Set(runs.map((each) => each.what))].join("; ");
  const when = !report.live && `as of ${report.written}`;
  const about = present([what, !comparing && run.strategy, when]);
  const state = !comparing && h(`span.badge.${run.status.state}`, run.status.state);
  const tied = !comparing && run.best && run.best !== run.front[0];
  fill(
    byId("summary"),
    h(
      "div.opening",
      h("div", h("div.head", h("h1", report.title), state), h("p.note", about.join(" · "))),
      !comparing && runFigures(run),
    ),
    tied && h("p.note", run.tieNote),
    report.cautions.map((caution) => h("p.caution", caution)),
    comparing ? runTable() : run.status.live && activity(run),
  );
}

/** This goes beside the links, so that it is in view with any chart that the filter thins. */
function filterNotice() {
  if (!isFiltered()) return null;
  const onclick = () => {
    setFilter({ query: "", front: false });
    focusOn(byId("links"));
  };
  const count = `${whole(filter.kept.size)} of ${whole(everyTrial.length)}`;
  const title = present([filter.query, filter.front && "front only"]).join(", ");
  return [h("span.badge.chosen", { title }, count), h("button.link", { onclick }, "Show all")];
}
