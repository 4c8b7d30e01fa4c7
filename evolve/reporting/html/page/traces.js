// The axes and traces that the charts are made of.

/** Plotly reads tags in its labels, so all of users' text that it is given passes through here. */
function plain(text, width = 40) {
  return shorten(String(text), width).replace(/[&<>]/g, (found) => `&#${found.charCodeAt(0)};`);
}

function axis(title, more = {}) {
  return {
    title: { text: plain(title), standoff: 10, font: { size: 12 } },
    gridcolor: colours.line,
    zeroline: false,
    automargin: true,
    ticklabelstandoff: 4,
    exponentformat: isCost(title) ? "SI" : "e",
    ...more,
  };
}

/** Give the ticks of an axis whose values are positions among these labels. */
function labelled(labels) {
  const ticks = { tickvals: labels.map((_, n) => n), ticktext: labels.map((l) => plain(l, 24)) };
  return { ...ticks, showgrid: false, showticklabels: labels.length <= 40 };
}

const rowsNamed = (labels) => ({ ...labelled(labels), range: [labels.length - 0.5, -0.5] });

/** Test whether values are positive and so spread out that they need a log scale. */
function wantsLog(values) {
  const sorted = Float64Array.from(values).sort();
  return sorted[0] > 0 && sorted.at(-1) > 30 * sorted[0];
}

const scaleOf = (log) => (log ? { type: "log", minorloglabels: "complete" } : { type: "linear" });

/** Make a trace with a marker for each trial, which can be pointed at and clicked. */
function points(trials, x, y, marker, more = {}) {
  const trace = { mode: "markers", x: trials.map(x), y: trials.map(y), marker };
  return { ...trace, trials, hoverinfo: "none", showlegend: false, ...more };
}

/** Join many lines of [x, y] pairs in one trace, which draws far faster than a trace for each. */
function lines(paths, line, more = {}) {
  const joined = paths.flatMap((path) => [...path, [null, null]]);
  const trace = { mode: "lines", x: joined.map(([x]) => x), y: joined.map(([, y]) => y), line };
  return { ...trace, hoverinfo: "skip", showlegend: false, ...more };
}

/** Draw a ring around the chosen trial, if it is among these. */
function ring(trials, x, y, size = 18) {
  const marker = { symbol: "circle-open", size, color: colours.chosen, line: { width: 2 } };
  const chosen = trials.includes(shown.trial) ? [shown.trial] : [];
  return points(chosen, x, y, marker, { hoverinfo: "skip", cliponaxis: false });
}

const markerSize = (count) => (count > 1500 ? 4 : count > 200 ? 6 : 8);
