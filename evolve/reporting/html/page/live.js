// Under `evolve watch`: takes in new data where the page stands, so the reader's choices stay.

const ASK_EVERY = 1000;

/** What the page's sections and controls were built from. A change in it takes a reload. */
function outline() {
  const titles = makeColumns().map(({ title }) => title);
  const worked = (trial) => trial.worker && isFinished(trial);
  const some = [everyTrial.some(isComplete), everyTrial.some(worked)];
  return JSON.stringify([report.metrics, report.genes, report.curves, titles, some]);
}

function takeIn({ runs: [next], groups, ...facts }) {
  const [run] = runs;
  const finished = () => run.trials.filter(isFinished).length;
  const chosen = () => JSON.stringify([shown.trial?.state, shown.trial?.pareto]);
  const parts = [
    [finished, drawTimeline],
    [chosen, drawTrial],
    [() => JSON.stringify(run.importance), () => drawGenes(byId("genes").metric)],
  ].map(([read, draw]) => ({ read, draw, before: read() }));
  const before = outline();

  // The same objects, since the selection and the charts hold them.
  const trials = next.trials.map((trial) =>
    Object.assign(run.trials[trial.id] ?? { run }, trial, { words: undefined }),
  );
  Object.assign(report, facts);
  derive(Object.assign(run, next, { trials }));
  everyTrial.length = 0;
  for (const trial of trials) everyTrial.push(trial);
  if (outline() !== before) return location.reload();

  for (const column of boardColumns) column.texts = undefined;
  drawSummary();
  for (const { read, draw, before } of parts) if (read() !== before) draw();
  return setFilter({});
}

async function keepUp() {
  const lost = h("p.caution", "evolve watch does not answer. This is the last that it sent.");
  for (;;) {
    await new Promise((resolve) => setTimeout(resolve, ASK_EVERY));
    if (document.hidden) continue;
    const next = await fetch(`data${location.search}&version=${report.live}`)
      .then((answer) => answer.json())
      .catch(() => undefined);
    if (next === undefined) byId("summary").append(lost);
    else lost.remove();
    if (next) takeIn(next);
  }
}

if (report.live) keepUp();
