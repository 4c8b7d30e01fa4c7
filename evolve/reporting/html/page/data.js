// The report's data (see contents.py), and what the reader has chosen to see.

const report = JSON.parse(document.getElementById("data").textContent);
const runs = report.runs;
const comparing = runs.length > 1;
for (const run of runs) for (const trial of run.trials) trial.run = run;
const everyTrial = runs.flatMap((run) => run.trials);
const inherits = everyTrial.some((trial) => trial.donor !== null);
const countsEpochs = inherits || runs.some((run) => run.network);

// A metric is named by its position in report.metrics, where the objectives come first.
const objectives = report.maximize.map((_, metric) => metric);
const loss = (trial, metric) => (report.maximize[metric] ? -1 : 1) * trial.metrics[metric];
const FRONT = objectives.length > 1 ? "front" : "best";
const isComplete = (trial) => trial.state === "complete";
const isFinished = (trial) => !["running", "interrupted"].includes(trial.state);

function bestFirst(a, b) {
  if (!isComplete(a) || !isComplete(b)) return isComplete(b) - isComplete(a);
  for (const metric of objectives) {
    if (loss(a, metric) !== loss(b, metric)) return loss(a, metric) - loss(b, metric);
  }
  return 0;
}

function derive(run) {
  run.front = run.trials.filter((trial) => trial.pareto).sort(bestFirst);
  run.compute = run.trials.reduce((sum, trial) => sum + trial.seconds, 0);
}

runs.forEach(derive);

const shown = { run: runs[0], trial: null, previous: null };
const filter = { query: "", front: false, remarks: [], kept: new Set(everyTrial) };
const board = { by: null, descending: false, extras: false };
const listeners = { run: [], trial: [], filter: [], board: [] };
const isKept = (trial) => filter.kept.has(trial);
const isFiltered = () => filter.kept.size < everyTrial.length;

/** Call `listener` whenever the "run", "trial", "filter" or "board" changes. */
function onChange(what, listener) {
  listeners[what].push(listener);
}

/** The same, and call it now. */
function follow(what, listener) {
  onChange(what, listener);
  listener();
}

function announce(what) {
  for (const listener of listeners[what]) listener();
}

function show(trial, run = trial.run) {
  const changed = run === shown.run ? ["trial"] : ["run", "trial"];
  if (trial !== shown.trial) Object.assign(shown, { trial, previous: shown.trial });
  shown.run = run;
  for (const what of changed) announce(what);
}

/** The trial to show until the reader picks one. */
function firstChoice(among) {
  const best = among.flatMap((run) => run.front).sort(bestFirst)[0];
  return best ?? among.flatMap((run) => run.trials)[0] ?? null;
}

/** The trials that one came from, its donor first. */
function forebears(trial) {
  const ids = new Set(trial.donor === null ? trial.parents : [trial.donor, ...trial.parents]);
  return [...ids].filter((id) => id < trial.id).map((id) => trial.run.trials[id]);
}

/** A trial and those whose weights it carries, newest first. */
function lineage(trial) {
  const line = [];
  for (let next = trial; next; next = next.donor === null ? null : forebears(next)[0]) {
    line.push(next);
  }
  return line;
}

/** A trial's drawings, details and log, from its compressed pack (see extras.py). */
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
