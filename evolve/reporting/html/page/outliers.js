// Leaving out trials so far behind, diverged ones above all, that they would flatten a chart.

/** Find the trials worse than the upper quartile by three times its distance from the best. */
function outliers(trials, metric) {
  const scored = metric in objectives ? trials.filter((t) => t.metrics[metric] !== null) : [];
  if (scored.length < 10) return new Set();
  const scale = wantsLog(scored.map((trial) => trial.metrics[metric])) ? Math.log : Number;
  const badness = (trial) => (report.maximize[metric] ? -1 : 1) * scale(trial.metrics[metric]);
  const sorted = Float64Array.from(scored, badness).sort();
  const quartile = sorted[Math.floor(0.75 * sorted.length)];
  const fence = quartile > sorted[0] ? quartile + 3 * (quartile - sorted[0]) : Infinity;
  return new Set(scored.filter((t) => badness(t) > fence && !t.pareto && t !== shown.trial));
}

/** Give the trials that a chart leaves out as `far`, and the checkbox that brings them back. */
function outlierSwitch(view, trials, metric) {
  const [found, wanted] = [outliers(trials, metric), view.get("outliers", false)];
  const label = `with ${several(found.size, "outlier")}`;
  const changed = (checked) => view.set({ outliers: checked });
  const control = found.size > 0 && checkbox(label, wanted, changed, "outliers");
  return { far: wanted ? new Set() : found, control };
}
