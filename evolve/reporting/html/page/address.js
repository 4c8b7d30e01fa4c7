// The reader's choices, kept in the page's address so that a reload or a link brings them back.

function readAddress() {
  const given = new URLSearchParams(location.hash.slice(1));
  const [best] = present(runs.map((run) => run.best)).sort(bestFirst);
  const named = runs.find(({ name }) => name === given.get("run"));
  const run = named ?? (best ?? everyTrial[0])?.run ?? runs[0];
  const picked = run.trials.find(({ id }) => String(id) === given.get("trial")) ?? null;
  Object.assign(shown, { run, picked });
  Object.assign(board, {
    by: given.get("sort"),
    descending: given.has("descending"),
    extras: given.has("columns"),
  });
  Object.assign(filter, { query: given.get("filter") ?? "", front: given.has("only") });
  applyFilter();
}

function writeAddress() {
  const choices = [
    ["run", comparing && shown.run.name],
    ["trial", shown.picked && String(shown.picked.id)],
    ["filter", filter.query],
    ["only", filter.front && "front"],
    ["sort", board.by],
    ["descending", board.descending && "1"],
    ["columns", board.extras && "all"],
  ];
  const address = new URL(location);
  address.hash = new URLSearchParams(choices.filter(([, value]) => value));
  if (address.href !== location.href) history.replaceState(null, "", address);
}
