// Every run's trials in one table, a page at a time, and the filter's controls.

const PAGE_ROWS = 12;

/** List the trials that meet the filter, in the leaderboard's order. */
function listedTrials() {
  const listed = everyTrial.filter(isKept).sort(bestFirst);
  const column = boardColumns.find(({ title }) => title === board.by);
  return column ? listed.sort(byColumn(column, board.descending)) : listed;
}

function turnToTrial(trial) {
  const place = listedTrials().indexOf(trial);
  if (place >= 0) board.page = Math.floor(place / PAGE_ROWS);
}

function filterBox() {
  const scores = Float64Array.from(everyTrial.filter(isComplete), (t) => t.metrics[0]).sort();
  const sample = scores[Math.floor(scores.length / 2)] ?? null;
  const example = `${report.metrics[0]}${report.maximize[0] ? ">" : "<"}${metricText(0, sample)}`;
  return h("input", {
    type: "search",
    ariaLabel: "Filter",
    placeholder: sample === null ? "Filter" : `Filter: a word, or ${example}`,
    value: filter.query,
    oninput: (event) => setFilter({ query: event.target.value }),
  });
}

/** Put each pinned column where the one before it ends. */
function pinColumns() {
  const scroller = byId("leaderboard").querySelector(".scroll");
  if (!scroller) return;
  let left = 0;
  scroller.querySelectorAll("th.pinned").forEach((cell, index) => {
    scroller.style.setProperty(`--pinned-${index}`, `${left}px`);
    left += cell.getBoundingClientRect().width;
  });
  scroller.style.scrollPaddingLeft = `${left}px`;
}

function boardCell(tag, column, properties, content) {
  const style = column.pinned ? `left: var(--pinned-${boardColumns.indexOf(column)})` : "";
  const kinds = ["left", "pinned"].filter((kind) => column[kind]);
  return h([tag, ...kinds].join("."), { key: column.title, style, ...properties }, content);
}

function boardHeading(column) {
  const { title } = column;
  const sorted = board.by === title;
  const descending = sorted ? !board.descending : Boolean(column.descending);
  const onclick = () => change(board, { by: title, descending, page: 0 });
  const ariaSort = sorted ? (board.descending ? "descending" : "ascending") : null;
  return boardCell("th", column, { title, ariaSort }, h("button", { onclick }, shorten(title, 30)));
}

function boardRow(trial, columns) {
  const cells = columns.map((column) => {
    const content = column.cell?.(trial) ?? cellText(column, trial);
    return boardCell("td", column, { title: exact(column.value(trial)) }, content);
  });
  const properties = {
    key: [trial.run.name, trial.id],
    trial,
    tabIndex: 0,
    ariaCurrent: String(trial === shown.trial),
    onclick: () => choose(trial),
    onkeydown: (event) => event.key === "Enter" && choose(trial),
  };
  return h("tr", properties, cells);
}

function pager(page, start, end, count) {
  // A button that is `disabled` would lose the focus just after it was pressed.
  const button = (label, to, possible) => {
    const onclick = () => possible && change(board, { page: to });
    return h("button", { ariaDisabled: String(!possible), onclick }, label);
  };
  const range = `${whole(start + 1)}–${whole(end)} of ${whole(count)}`;
  return h(
    "div.pager",
    h("span", count ? range : "No trial matches."),
    button("Previous", page - 1, page > 0),
    button("Next", page + 1, end < count),
  );
}

function leaderboardSection() {
  if (!everyTrial.length) return null;
  const listed = listedTrials();
  const page = board.page * PAGE_ROWS < listed.length ? board.page : 0;
  const [start, end] = [page * PAGE_ROWS, Math.min((page + 1) * PAGE_ROWS, listed.length)];
  const columns = boardColumns.filter((column) => board.extras || !column.extra);
  const controls = [
    objectives.length > 1 && checkbox("front only", filter.front, (front) => setFilter({ front })),
    boardColumns.some((column) => column.extra) &&
      checkbox("all columns", board.extras, (extras) => change(board, { extras })),
    filterBox(),
  ];
  const table = h(
    "table",
    { style: `--objectives: ${objectives.length}` },
    h("thead", h("tr", columns.map(boardHeading))),
    h("tbody", listed.slice(start, end).map((trial) => boardRow(trial, columns))),
  );
  return [
    head("Leaderboard", null, controls),
    h("div", { id: "remarks", role: "status" }, filter.remarks.map((text) => h("p.caution", text))),
    h("div.scroll", table),
    pager(page, start, end, listed.length),
  ];
}
