// The reader's choices, kept in the page's address so that a reload or a link brings them back.

function readAddress() {
  const given = new URLSearchParams(location.hash.slice(1));
  const named = runs.find((run) => run.name === given.get("run"));
  const asked = (named ?? runs[0]).trials.find(({ id }) => String(id) === given.get("trial"));
  const trial = asked ?? firstChoice(named ? [named] : runs);
  Object.assign(shown, { trial, run: trial?.run ?? named ?? runs[0] });
  Object.assign(board, {
    by: boardColumns.find(({ title }) => title === given.get("sort")) ?? null,
    descending: given.has("descending"),
    extras: given.has("columns"),
  });
  setFilter({ query: given.get("filter") ?? "", front: given.has("only") });
}

function writeAddress() {
  const choices = [
    ["run", comparing && shown.run.name],
    ["trial", shown.trial && String(shown.trial.id)],
    ["filter", filter.query],
    ["only", filter.front && "front"],
    ["sort", board.by?.title],
    ["descending", board.descending && "1"],
    ["columns", board.extras && "all"],
  ];
  const address = new URL(location);
  address.hash = new URLSearchParams(choices.filter(([, value]) => value));
  history.replaceState(null, "", address);
}
