// Leaving out trials so far behind, diverged ones above all, that they would flatten a chart.

/** Those worse than the upper quartile by three times its distance from the best. */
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

/** A checkbox that is there while a chart has outliers. Its `keep` gives the trials to draw. */
function outlierSwitch(changed) {
  const label = Object.assign(checkbox("outliers", false, changed), { hidden: true });
  label.keep = (trials, metric) => {
    const far = outliers(trials, metric);
    label.hidden = !far.size;
    label.lastChild.data = `with ${several(far.size, "outlier")}`;
    return trials.filter((trial) => label.control.checked || !far.has(trial));
  };
  return label;
}
