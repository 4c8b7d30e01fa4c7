// The report's data (see contents.py), and which trial and run are being shown.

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

function bestFirst(a, b) {
  if (!isComplete(a) || !isComplete(b)) return isComplete(b) - isComplete(a);
  for (const metric of objectives) {
    if (loss(a, metric) !== loss(b, metric)) return loss(a, metric) - loss(b, metric);
  }
  return 0;
}

for (const run of runs) {
  run.front = run.trials.filter((trial) => trial.pareto).sort(bestFirst);
  run.compute = run.trials.reduce((sum, trial) => sum + trial.seconds, 0);
}

const shown = { run: runs[0], trial: null };
const listeners = { run: [], trial: [] };

/** Call `listener` whenever another "run" or "trial" is shown. */
function onChange(what, listener) {
  listeners[what].push(listener);
}

function show(trial, run = trial.run) {
  const changes = run === shown.run ? ["trial"] : ["run", "trial"];
  Object.assign(shown, { run, trial });
  for (const what of changes) for (const listener of listeners[what]) listener();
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
