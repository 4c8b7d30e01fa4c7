// Trials that failed or were stopped, by cause (see trials.py).

const MOST_CAUSES = 20;
const MOST_LINKS = 24;
const [FEW_MESSAGES, MOST_MESSAGES] = [4, 200];

function someLinks(trials) {
  const more = trials.length - MOST_LINKS;
  return [
    trials.length > 1 ? "trials " : "trial ",
    trialLinks(trials.slice(0, MOST_LINKS)),
    more > 0 && ` and ${whole(more)} more`,
  ];
}

/** Describe one cause, with a line for each of its messages, which differ in their numbers. */
function cause(trials) {
  const [{ id, state }] = trials;
  const wasted = trials.reduce((sum, trial) => sum + trial.seconds, 0);
  const byMessage = Map.groupBy(trials, (trial) => trial.error ?? "No cause was recorded.");
  const messages = [...byMessage].slice(0, MOST_MESSAGES).map(([error, among]) =>
    h("p", { key: error }, h("code", error), h("span.note", " in ", someLinks(among))),
  );
  const rest = byMessage.size - FEW_MESSAGES;
  const summary = h("summary.note", `${whole(rest)} more`);
  const unlisted = byMessage.size > MOST_MESSAGES && h("p.note", "The leaderboard has the others.");
  return h(
    "div.cause",
    { key: id },
    h(
      "p",
      h(`span.badge.${state}`, `${whole(trials.length)} ${state}`),
      h("span.note", ` ${duration(wasted)} of compute`),
    ),
    messages.slice(0, FEW_MESSAGES),
    rest > 0 && h("details", summary, messages.slice(FEW_MESSAGES), unlisted),
  );
}

function failuresSection() {
  const { trials } = shown.run;
  if (!trials.length) return null;
  const kept = shown.run.failures.map((ids) => ids.map((id) => trials[id]).filter(isKept));
  const failures = kept.filter((group) => group.length);
  const more = failures.length - MOST_CAUSES;
  const none = `No trial ${isFiltered() ? "that meets the filter " : ""}has failed.`;
  const note = failures.length ? "Click a trial for its log and a command that reruns it." : none;
  return [
    head(ofRun("Failures"), note),
    failures.slice(0, MOST_CAUSES).map(cause),
    more > 0 && h("p.note", `The leaderboard has the trials of ${several(more, "rarer cause")}.`),
  ];
}
