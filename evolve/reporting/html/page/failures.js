// Trials that failed or were stopped, by cause (see trials.py).

const MOST_CAUSES = 20;
const MOST_LINKS = 24;

function cause(ids) {
  const trials = ids.map((id) => shown.run.trials[id]);
  const [first] = trials;
  const more = trials.length - MOST_LINKS;
  const wasted = trials.reduce((sum, trial) => sum + trial.seconds, 0);
  return h(
    "div.cause",
    h(
      "p",
      h(`span.badge.${first.state}`, `${whole(trials.length)} ${first.state}`),
      h("code", shorten(first.error ?? "No cause was recorded.", 400)),
    ),
    h(
      "p.note",
      `${duration(wasted)} of compute, in ${trials.length > 1 ? "trials" : "trial"} `,
      trialLinks(trials.slice(0, MOST_LINKS)),
      more > 0 && ` and ${whole(more)} more`,
    ),
  );
}

function drawFailures() {
  const { trials } = shown.run;
  const kept = shown.run.failures.map((ids) => ids.filter((id) => isKept(trials[id])));
  const failures = kept.filter((ids) => ids.length);
  const more = failures.length - MOST_CAUSES;
  const none = `No trial ${isFiltered() ? "that meets the filter " : ""}has failed.`;
  const note = failures.length ? "Click a trial for its log and a command that reruns it." : none;
  byId("failures").hidden = !trials.length;
  fill(
    byId("failures"),
    head(ofRun("Failures"), note),
    failures.slice(0, MOST_CAUSES).map(cause),
    more > 0 && h("p.note", `The leaderboard has the trials of ${several(more, "rarer cause")}.`),
  );
}
