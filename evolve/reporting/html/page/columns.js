// The leaderboard's columns, which the filter knows by their titles.

const FEW_GENES = 12;

/**
 * Each has a title and a `value` to sort by. Its `text` rounds that, and its `cell` adorns it.
 * The filter matches any of its `values`, if a cell holds several.
 * An `extra` is shown when asked for, and a `pinned` one stays in view as the others scroll.
 */
function makeColumns() {
  const metricColumn = (metric) => ({
    title: report.metrics[metric],
    value: (trial) => trial.metrics[metric],
    text: (trial) => metricText(metric, trial.metrics[metric]),
    cell: (trial) => score(trial, metric),
    descending: report.maximize[metric],
    pinned: metric < objectives.length,
    extra: metric >= objectives.length && !isCost(report.metrics[metric]),
  });
  const confirmedColumn = (metric) => ({
    title: `confirmed.${report.metrics[metric]}`,
    value: (trial) => trial.confirmed?.[metric] ?? null,
    text: (trial) => metricText(metric, trial.confirmed?.[metric] ?? null),
    descending: report.maximize[metric],
  });
  const geneColumn = (title, gene) => ({
    title,
    gene: true,
    value: (trial) => trial.genes[gene],
    left: everyTrial.some((trial) => typeof trial.genes[gene] === "string"),
    extra: report.genes.length > FEW_GENES && !/^(train|network)\./.test(title),
  });
  const columns = present([
    { title: "id", value: (trial) => trial.id, pinned: true },
    objectives.map(metricColumn),
    comparing && {
      title: "run",
      left: true,
      value: (trial) => trial.run.name,
      cell: (trial) => [dot(trial.run.colour), trial.run.name],
    },
    { title: "state", left: true, value: (t) => t.state, values: standings, cell: stateCell },
    { title: "origin", left: true, value: (trial) => trial.origin },
    objectives.filter((metric) => !isCost(report.metrics[metric])).map(confirmedColumn),
    countsEpochs && { title: "lineage_epochs", value: (trial) => trial.lineage_epochs },
    report.metrics.map((_, metric) => metricColumn(metric)).slice(objectives.length),
    report.genes.length <= FEW_GENES && report.genes.map(geneColumn),
    {
      title: "parents",
      value: (trial) => trial.parents[0] ?? null,
      values: (trial) => trial.parents,
      text: (trial) => trial.parents.join(", "),
    },
    { title: "teacher", value: (trial) => trial.teacher },
    {
      title: "inherited",
      value: (trial) => (trial.donor === null ? null : trial.inherited),
      text: (trial) => (trial.donor === null ? "" : percent(trial.inherited)),
    },
    { title: "seconds", value: (trial) => trial.seconds, text: (t) => t.seconds.toFixed(1) },
    report.genes.length > FEW_GENES && report.genes.map(geneColumn),
    { title: "error", left: true, value: (trial) => trial.error },
  ]).filter((column) => everyTrial.some((trial) => column.value(trial) !== null));
  const taken = new Set(columns.filter(({ gene }) => !gene).map(({ title }) => title));
  for (const column of columns) {
    if (column.gene && taken.has(column.title)) column.title = `genome.${column.title}`;
  }
  return columns;
}

let boardColumns;
const valuesOf = (column, trial) => column.values?.(trial) ?? [column.value(trial)];
const cellText = (column, trial) => column.text?.(trial) ?? brief(column.value(trial));

function stateCell(trial) {
  return trial.pareto || trial.state === "failed" ? standingBadge(trial) : trial.state;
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
