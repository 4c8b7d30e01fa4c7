// Numbers and durations, to the precision that the terminal gives them.

const significant = (value, digits) => Number(value.toPrecision(digits));
const whole = (value) => value.toLocaleString("en-US");
const percent = (share) => `${Math.round(100 * share)}%`;
const several = (count, noun) => `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;
const shorten = (text, width) => (text.length > width ? `${text.slice(0, width - 1)}…` : text);
const isCost = (name) => name === "flops" || name === "params";
const SUFFIXES = [["T", 1e12], ["G", 1e9], ["M", 1e6], ["k", 1e3]];

function brief(value) {
  if (typeof value !== "number") return value ?? "";
  const size = Math.abs(value);
  if (Number.isSafeInteger(value)) return String(value);
  const rounded = significant(value, 4);
  return size < 1e-4 || size >= 1e7 ? rounded.toExponential() : String(rounded);
}

/** Format a value with all its digits. */
const exact = (value) => (Number.isInteger(value) ? whole(value) : String(value ?? ""));

function metricText(metric, value) {
  if (value === null) return "";
  const size = Math.abs(value);
  if (isCost(report.metrics[metric])) {
    const [suffix, scale] = SUFFIXES.find((pair) => size >= 0.9995 * pair[1]) ?? ["", 1];
    return significant(value / scale, 3) + suffix;
  }
  return size >= 10 && size < 1e5 && !isCounted[metric] ? value.toFixed(2) : brief(value);
}

const errorOf = (trial, metric) => (report.metrics[metric] === "valid_acc" ? trial.se : null);

/** Show a trial's metric, with its standard error if that is known. */
function score(trial, metric) {
  const error = errorOf(trial, metric);
  const spread = error !== null && h("small", ` ± ${significant(error, 2)}`);
  return [metricText(metric, trial.metrics[metric]), spread];
}

function duration(seconds) {
  const two = (value) => String(value).padStart(2, "0");
  if (seconds < 59.5) return `${seconds.toFixed(seconds < 9.95 ? 1 : 0)}s`;
  const minutes = Math.floor(Math.round(seconds) / 60);
  const hours = Math.floor(minutes / 60);
  if (hours >= 48) return `${Math.floor(hours / 24)}d${two(hours % 24)}h`;
  return hours ? `${hours}h${two(minutes % 60)}m` : `${minutes}m${two(Math.round(seconds) % 60)}s`;
}

/** Give the name and the seconds of the unit for an axis that reaches this far. */
function timeUnit(seconds) {
  if (seconds > 3 * 3600) return ["hours", 3600];
  return seconds > 300 ? ["minutes", 60] : ["seconds", 1];
}
