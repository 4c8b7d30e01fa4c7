// Every run's trials in one table, a page at a time, and the filter's controls.

const PAGE_ROWS = 12;

function filterControls(ranked) {
  const sample = ranked[Math.floor(ranked.filter(isComplete).length / 2)]?.metrics[0] ?? null;
  const example = `${report.metrics[0]}${report.maximize[0] ? ">" : "<"}${metricText(0, sample)}`;
  const search = h("input", {
    type: "search",
    ariaLabel: "Filter",
    placeholder: sample === null ? "Filter" : `Filter: a word, or ${example}`,
    oninput: () => setFilter({ query: search.value }),
  });
  const front = checkbox("front only", false, (checked) => setFilter({ front: checked }));
  const remarks = h("div", { id: "remarks", role: "status" });
  follow("filter", () => {
    if (search.value !== filter.query) search.value = filter.query;
    front.control.checked = filter.front;
    fill(remarks, filter.remarks.map((remark) => h("p.caution", remark)));
  });
  return { search, front, remarks };
}

/** Put each pinned column where the one before it ends. */
function pinColumns(scroller) {
  let left = 0;
  scroller.querySelectorAll("th.pinned").forEach((cell, index) => {
    scroller.style.setProperty(`--pinned-${index}`, `${left}px`);
    left += cell.getBoundingClientRect().width;
  });
  scroller.style.scrollPaddingLeft = `${left}px`;
}

function drawLeaderboard() {
  const section = byId("leaderboard");
  section.hidden = !everyTrial.length;
  const ranked = [...everyTrial].sort(bestFirst);
  const [header, body, pager] = [h("thead"), h("tbody"), h("div.pager")];
  const table = h("div.scroll", h("table", header, body));
  table.style.setProperty("--objectives", objectives.length);
  const widths = new ResizeObserver(() => pinColumns(table));
  const visible = () => boardColumns.filter((column) => board.extras || !column.extra);
  let [listed, page] = [ranked, 0];

  function cellOf(tag, column, title, content) {
    const style = column.pinned ? `left: var(--pinned-${boardColumns.indexOf(column)})` : "";
    const kinds = ["left", "pinned"].filter((kind) => column[kind]);
    return h([tag, ...kinds].join("."), { title, style }, content);
  }

  function drawHeader() {
    const cells = visible().map((column) => {
      const onclick = () => {
        const descending = board.by === column ? !board.descending : Boolean(column.descending);
        arrange({ by: column, descending });
      };
      const button = h("button", { onclick }, shorten(column.title, 30));
      const cell = cellOf("th", column, column.title, button);
      if (board.by === column) cell.ariaSort = board.descending ? "descending" : "ascending";
      return cell;
    });
    fill(header, h("tr", cells));
    widths.disconnect();
    for (const cell of cells) widths.observe(cell);
  }

  function drawRow(trial) {
    const onclick = () => choose(trial);
    const onkeydown = (event) => event.key === "Enter" && choose(trial);
    const cells = visible().map((column) => {
      const content = column.cell?.(trial) ?? cellText(column, trial);
      return cellOf("td", column, exact(column.value(trial)), content);
    });
    return h("tr", { trial, tabIndex: 0, onclick, onkeydown }, cells);
  }

  function markChosen() {
    for (const row of body.rows) row.ariaCurrent = String(row.trial === shown.trial);
  }

  const count = h("span");
  const previous = h("button", { onclick: () => turnTo(page - 1) }, "Previous");
  const next = h("button", { onclick: () => turnTo(page + 1) }, "Next");

  function turnTo(wanted) {
    if (wanted < 0 || wanted * PAGE_ROWS >= Math.max(listed.length, 1)) return;
    page = wanted;
    const start = page * PAGE_ROWS;
    const end = Math.min(start + PAGE_ROWS, listed.length);
    fill(body, listed.slice(start, end).map(drawRow));
    markChosen();
    const range = `${whole(start + 1)}–${whole(end)} of ${whole(listed.length)}`;
    count.textContent = listed.length ? range : "No trial matches.";
    // Not `disabled`, which would take the focus from the button that was just pressed.
    previous.ariaDisabled = String(page === 0);
    next.ariaDisabled = String(end === listed.length);
  }

  function list(wanted = 0) {
    listed = everyTrial.filter(isKept).sort(bestFirst);
    if (board.by) listed.sort(byColumn(board.by, board.descending));
    turnTo(wanted * PAGE_ROWS < listed.length ? wanted : 0);
  }

  function arrange(changes, wanted) {
    Object.assign(board, changes);
    drawHeader();
    list(wanted);
    announce("board");
  }

  const { search, front, remarks } = filterControls(ranked);
  const widen = checkbox("all columns", board.extras, (extras) => arrange({ extras }, page));
  const controls = [objectives.length > 1 && front, boardColumns.some((c) => c.extra) && widen];
  fill(pager, count, previous, next);
  fill(section, head("Leaderboard", null, controls, search), remarks, table, pager);
  drawHeader();
  let asked = null;
  follow("filter", () => {
    const before = asked;
    asked = `${filter.front} ${filter.query}`;
    list(asked === before ? page : 0); // new trials do not turn the page
  });
  turnTo(Math.floor(listed.indexOf(shown.trial) / PAGE_ROWS));
  onChange("trial", markChosen);
}
