// What differs between a trial and its parents.

const geneText = (value) => (value === null ? "–" : value === "" ? '""' : String(value));

/** Count the genes that differ between a parent and its child, and tabulate them. */
function changes(parent, child) {
  const row = (name, values) => h("tr", h("th", name), values.map((value) => h("td", value)));
  const genes = report.genes.flatMap((name, gene) => {
    const values = [parent.genes[gene], child.genes[gene]];
    const rounded = values.map((value) => (typeof value === "number" ? brief(value) : value));
    const told = rounded[0] === rounded[1] ? values : rounded;
    return values[0] === values[1] ? [] : [row(name, told.map(geneText))];
  });
  const scores = objectives.map((metric) => {
    const told = [parent, child].map((trial) => metricText(metric, trial.metrics[metric]) || "–");
    return row(report.metrics[metric], told);
  });
  const titles = ["", `parent ${parent.id}`, `child ${child.id}`].map((title) => h("th", title));
  return [
    `${genes.length ? several(genes.length, "gene") : "No gene"} changed`,
    h("table.changes", h("thead", h("tr", titles)), h("tbody", genes), h("tfoot", scores)),
  ];
}

/** Compare the trial with each parent, and with the child that the reader has just come from. */
function changeParts(trial) {
  const { previous } = shown;
  const pairs = forebears(trial).map((parent) => [parent, trial, `from parent ${parent.id}`]);
  if (previous && forebears(previous).includes(trial)) {
    pairs.unshift([trial, previous, `in child ${previous.id}`]);
  }
  return pairs.map(([parent, child, which], index) => {
    const [count, table] = changes(parent, child);
    const open = index === 0 || parent === previous;
    return folded(`${count} ${which}`, table, open);
  });
}
