// Every run's trials in one table, a page at a time.

const PAGE_ROWS = 12;

/** Each has a title and a `value` to sort by. A `cell` shows it, and an `extra` is asked for. */
function boardColumns() {
  const metricColumn = (metric) => ({
    title: report.metrics[metric],
    value: (trial) => trial.metrics[metric],
    cell: (trial) => score(trial, metric),
    descending: report.maximize[metric],
    extra: metric >= objectives.length && !isCost(report.metrics[metric]),
  });
  const confirmedColumn = (metric) => ({
    title: `confirmed.${report.metrics[metric]}`,
    value: (trial) => trial.confirmed?.[metric] ?? null,
    cell: (trial) => metricText(metric, trial.confirmed?.[metric] ?? null),
    descending: report.maximize[metric],
  });
  const geneColumn = (title, gene) => ({
    title,
    value: (trial) => trial.genes[gene],
    left: everyTrial.some((trial) => typeof trial.genes[gene] === "string"),
    extra: report.genes.length > FEW_GENES && !/^(train|network)\./.test(title),
  });
  const columns = present([
    { title: "id", value: (trial) => trial.id },
    comparing && {
      title: "run",
      left: true,
      value: (trial) => trial.run.name,
      cell: (trial) => [dot(trial.run.colour), trial.run.name],
    },
    { title: "state", left: true, value: (trial) => trial.state, cell: stateCell },
    objectives.map(metricColumn),
    objectives.filter((metric) => !isCost(report.metrics[metric])).map(confirmedColumn),
    countsEpochs && { title: "lineage_epochs", value: (trial) => trial.lineage_epochs },
    report.metrics.map((_, metric) => metricColumn(metric)).slice(objectives.length),
    report.genes.length <= FEW_GENES && report.genes.map(geneColumn),
    { title: "parents", value: (t) => t.parents[0] ?? null, cell: (t) => t.parents.join(", ") },
    {
      title: "inherited",
      value: (trial) => (trial.donor === null ? null : trial.inherited),
      cell: (trial) => trial.donor !== null && percent(trial.inherited),
    },
    { title: "seconds", value: (trial) => trial.seconds, cell: (t) => t.seconds.toFixed(1) },
    report.genes.length > FEW_GENES && report.genes.map(geneColumn),
    { title: "error", left: true, value: (trial) => trial.error },
  ]);
  return columns.filter((column) => everyTrial.some((trial) => column.value(trial) !== null));
}

function stateCell(trial) {
  return trial.pareto || trial.state === "failed" ? standing(trial) : trial.state;
}

const collator = new Intl.Collator("en", { numeric: true });

/** Numbers come before text, and empty cells last whichever way the column is sorted. */
function byColumn({ value }, descending) {
  return (first, second) => {
    const [a, b] = [value(first), value(second)];
    if (a === null || b === null) return (a === null) - (b === null);
    if (typeof a !== typeof b) return typeof a === "number" ? -1 : 1;
    return (descending ? -1 : 1) * (typeof a === "number" ? a - b : collator.compare(a, b));
  };
}

function drawLeaderboard() {
  const section = byId("leaderboard");
  section.hidden = !everyTrial.length;
  const columns = boardColumns();
  const ranked = [...everyTrial].sort(bestFirst);
  const view = { query: "", front: false, extras: false, by: null, descending: false, page: 0 };
  const [header, body, pager] = [h("thead"), h("tbody"), h("div.pager")];
  const cellOf = (tag, column) => (column.left ? `${tag}.left` : tag);
  const visible = () => columns.filter((column) => view.extras || !column.extra);
  let listed = ranked;

  function drawHeader() {
    const cells = visible().map((column) => {
      const onclick = () => {
        const descending = view.by === column ? !view.descending : Boolean(column.descending);
        for (const other of cells) other.ariaSort = null;
        cell.ariaSort = descending ? "descending" : "ascending";
        change({ by: column, descending });
      };
      const button = h("button", { onclick, title: column.title }, shorten(column.title, 30));
      const cell = h(cellOf("th", column), button);
      if (view.by === column) cell.ariaSort = view.descending ? "descending" : "ascending";
      return cell;
    });
    fill(header, h("tr", cells));
  }

  function drawRow(trial) {
    const onclick = () => choose(trial);
    const onkeydown = (event) => event.key === "Enter" && choose(trial);
    const cells = visible().map((column) =>
      h(cellOf("td", column), column.cell ? column.cell(trial) : brief(column.value(trial))),
    );
    return h("tr", { trial, tabIndex: 0, onclick, onkeydown }, cells);
  }

  function markChosen() {
    for (const row of body.rows) row.ariaCurrent = String(row.trial === shown.trial);
  }

  const count = h("span");
  const previous = h("button", { onclick: () => turnTo(view.page - 1) }, "Previous");
  const next = h("button", { onclick: () => turnTo(view.page + 1) }, "Next");

  function turnTo(page) {
    view.page = page;
    const start = page * PAGE_ROWS;
    const end = Math.min(start + PAGE_ROWS, listed.length);
    fill(body, listed.slice(start, end).map(drawRow));
    markChosen();
    const range = `${whole(start + 1)}–${whole(end)} of ${whole(listed.length)}`;
    count.textContent = listed.length ? range : "No trial matches.";
    previous.disabled = page === 0;
    next.disabled = end === listed.length;
  }

  function change(changes) {
    Object.assign(view, changes);
    const matches = parseFilter(view.query, columns);
    listed = ranked.filter((trial) => (trial.pareto || !view.front) && matches(trial));
    if (view.by) listed.sort(byColumn(view.by, view.descending));
    turnTo(0);
  }

  const sample = ranked[Math.floor(ranked.filter(isComplete).length / 2)]?.metrics[0] ?? null;
  const example = `${report.metrics[0]}${report.maximize[0] ? ">" : "<"}${metricText(0, sample)}`;
  const search = h("input", {
    type: "search",
    ariaLabel: "Filter",
    placeholder: sample === null ? "Filter" : `Filter: a word, or ${example}`,
    oninput: () => change({ query: search.value }),
  });
  const widen = (extras) => {
    view.extras = extras;
    drawHeader();
    turnTo(view.page);
  };
  const controls = [
    objectives.length > 1 && checkbox("front only", false, (front) => change({ front })),
    columns.some((column) => column.extra) && checkbox("all columns", false, widen),
    search,
  ];
  const table = h("div.scroll", h("table", header, body));
  fill(section, head("Leaderboard", null, controls), table, fill(pager, count, previous, next));
  drawHeader();
  turnTo(0);
  onChange("trial", markChosen);
}
