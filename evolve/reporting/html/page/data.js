// The report's data (see contents.py), and what the reader has chosen to see.

// Under `evolve watch`, `loadReport` replaces all of these with each update.
let report, runs, comparing, everyTrial, countsEpochs, frontName;
/** A metric is named by its position in report.metrics, where the objectives come first. */
let objectives;
/** For each metric, whether all its values are whole numbers. */
let isCounted;

const loss = (trial, metric) => (report.maximize[metric] ? -1 : 1) * trial.metrics[metric];
const isComplete = (trial) => trial.state === "complete";
const isFinished = (trial) => !["running", "interrupted"].includes(trial.state);
const isBest = (trial) => trial === trial.run.best || (trial.pareto && objectives.length === 1);

function loadReport(data) {
  report = data;
  runs = report.runs;
  comparing = runs.length > 1;
  everyTrial = runs.flatMap((run) => run.trials);
  objectives = report.maximize.map((_, metric) => metric);
  frontName = objectives.length > 1 ? "front" : "best";
  countsEpochs = runs.some((run) => run.network) || everyTrial.some(({ donor }) => donor !== null);
  isCounted = report.metrics.map((_, metric) =>
    everyTrial.every((trial) => Number.isInteger(trial.metrics[metric] ?? 0)),
  );
  for (const run of runs) {
    for (const trial of run.trials) trial.run = run;
    run.front = run.trials.filter((trial) => trial.pareto).sort(bestFirst);
    run.best = run.trials[run.bestId] ?? run.front[0];
    run.compute = run.trials.reduce((sum, trial) => sum + trial.seconds, 0);
  }
}

function bestFirst(a, b) {
  if (!isComplete(a) || !isComplete(b)) return isComplete(b) - isComplete(a);
  for (const metric of objectives) {
    if (loss(a, metric) !== loss(b, metric)) return loss(a, metric) - loss(b, metric);
  }
  return 0;
}

/** `trial` is the one that the reader has `picked`, or else the run's best. */
const shown = {
  run: null,
  picked: null,
  previous: null,
  get trial() {
    return this.picked ?? this.run.best ?? this.run.trials[0] ?? null;
  },
};
const filter = { query: "", front: false, remarks: [], kept: new Set() };
const board = { by: null, descending: false, extras: false, page: 0 };
const isKept = (trial) => filter.kept.has(trial);
const isFiltered = () => filter.kept.size < everyTrial.length;

/** Change some of the reader's choices, and redraw the page. */
function change(choices, changes) {
  Object.assign(choices, changes);
  draw();
}

function show(trial) {
  const previous = trial === shown.trial ? shown.previous : shown.trial;
  change(shown, { run: trial.run, picked: trial, previous });
}

/** List the trials that one came from, its donor first. */
function forebears(trial) {
  const ids = new Set(trial.donor === null ? trial.parents : [trial.donor, ...trial.parents]);
  return [...ids].filter((id) => id < trial.id).map((id) => trial.run.trials[id]);
}

/** List a trial and those whose weights it carries, newest first. */
function lineage(trial) {
  const line = [];
  for (let next = trial; next; next = next.donor === null ? null : forebears(next)[0]) {
    line.push(next);
  }
  return line;
}

/** Read a trial's drawings, details and log from its compressed pack (see extras.py). */
async function extrasOf(trial) {
  const { packs } = trial.run;
  const pack = Math.floor(trial.id / report.packSize);
  if (typeof packs[pack] === "string") {
    const bytes = Uint8Array.from(atob(packs[pack]), (character) => character.charCodeAt(0));
    const stream = new Response(bytes).body.pipeThrough(new DecompressionStream("gzip"));
    packs[pack] = new Response(stream).json();
  }
  return (await packs[pack])[trial.id % report.packSize];
}
