// Plotly, with the page's look, its tooltip and its way of choosing a trial.

const css = (name) => getComputedStyle(document.body).getPropertyValue(`--${name}`).trim();
const colours = {};

function readColours() {
  for (const name of ["card", "ink", "muted", "line", "faint", "accent", "chosen", "bad"]) {
    colours[name] = css(name);
  }
  const palette = css("runs").split(" ");
  report.groups.forEach((group, index) => {
    group.colour = palette[index % palette.length];
    for (const place of group.runs) runs[place].colour = group.colour;
  });
}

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

/** For an axis whose values are positions among these labels. */
function labelled(labels) {
  const ticks = { tickvals: labels.map((_, n) => n), ticktext: labels.map((l) => plain(l, 24)) };
  return { ...ticks, showgrid: false, showticklabels: labels.length <= 40 };
}

const rowsNamed = (labels) => ({ ...labelled(labels), range: [labels.length - 0.5, -0.5] });

/** Whether values are positive and so spread out that they need a log scale. */
function wantsLog(values) {
  const sorted = Float64Array.from(values).sort();
  return sorted[0] > 0 && sorted.at(-1) > 30 * sorted[0];
}

const scaleOf = (log) => (log ? { type: "log", minorloglabels: "complete" } : { type: "linear" });

/** A marker for each trial. It answers the mouse. */
function points(trials, x, y, marker, more = {}) {
  const trace = { mode: "markers", x: trials.map(x), y: trials.map(y), marker };
  return { ...trace, trials, hoverinfo: "none", showlegend: false, ...more };
}

/** Many lines of [x, y] pairs as one trace, which draws far faster than a trace for each. */
function lines(paths, line, more = {}) {
  const joined = paths.flatMap((path) => [...path, [null, null]]);
  const trace = { mode: "lines", x: joined.map(([x]) => x), y: joined.map(([, y]) => y), line };
  return { ...trace, hoverinfo: "skip", showlegend: false, ...more };
}

/** A ring around the chosen trial, if it is among these. */
function ring(trials, x, y, size = 18) {
  const marker = { symbol: "circle-open", size, color: colours.chosen, line: { width: 2 } };
  const chosen = trials.includes(shown.trial) ? [shown.trial] : [];
  return points(chosen, x, y, marker, { hoverinfo: "skip", cliponaxis: false });
}

const markerSize = (count) => (count > 1500 ? 4 : count > 200 ? 6 : 8);

// Charts are drawn only when near the window, so a large report opens as fast as a small one.
const charts = new Set();
const nearness = new IntersectionObserver(
  (entries) => {
    for (const { target, isIntersecting } of entries) {
      target.near = isIntersecting;
      if (target.near && target.stale) paint(target);
    }
  },
  { rootMargin: "100px" },
);

/**
 * An element that shows `figure()`, which gives Plotly's traces and then its layout. A trace's
 * `trials` are what its points stand for; `picked` takes clicks on the points of other traces.
 */
function chart(height, figure, picked) {
  const element = h("div.chart", { figure, picked, stale: true });
  element.style.height = `${height}px`;
  charts.add(element);
  nearness.observe(element);
  return element;
}

function repaint(element) {
  element.stale = true;
  if (element.near) paint(element);
}

/** Draw every chart anew, and let go of those that have left the page. */
function repaintAll() {
  for (const element of charts) {
    if (element.isConnected) {
      repaint(element);
    } else {
      charts.delete(element);
      nearness.unobserve(element);
      Plotly.purge(element);
    }
  }
}

function paint(element) {
  const first = !element.traces;
  const [traces, layout] = element.figure();
  Object.assign(element, { traces, stale: false });
  const look = {
    font: { family: getComputedStyle(element).fontFamily, size: 12, color: colours.muted },
    paper_bgcolor: colours.card,
    plot_bgcolor: colours.card,
    // Roomy enough for most labels, since Plotly draws every point again if it must widen them.
    margin: { t: 44, r: 16, b: 58, l: 68 },
    legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom", traceorder: "normal" },
    showlegend: traces.some((trace) => trace.showlegend),
    modebar: { bgcolor: colours.card, color: colours.faint, activecolor: colours.ink },
    hovermode: "closest",
    dragmode: matchMedia("(pointer: coarse)").matches ? false : "zoom", // leave swipes to the page
    uirevision: "kept",
  };
  Plotly.react(element, traces.map(({ trials, ...trace }) => trace), { ...look, ...layout }, {
    // Named one by one, since some of Plotly's own buttons lead to its web site.
    modeBarButtons: [["zoom2d", "pan2d", "resetScale2d", "toImage"]],
    displaylogo: false,
    responsive: true,
    showTips: false,
  });
  if (first) listen(element);
}

function listen(element) {
  const trialAt = ({ points: [point] }) =>
    element.traces[point.curveNumber].trials?.[point.pointNumber];
  element.on("plotly_click", (click) => {
    byId("tip").hidden = true;
    if (trialAt(click)) choose(trialAt(click));
    else element.picked?.(click.points[0].pointNumber);
  });
  element.on("plotly_hover", (hover) => {
    element.classList.toggle("pointing", Boolean(trialAt(hover) || element.picked));
    if (trialAt(hover) && hover.event) showTip(trialAt(hover), hover.event);
  });
  element.on("plotly_unhover", () => {
    element.classList.remove("pointing");
    byId("tip").hidden = true;
  });
}

function showTip(trial, { clientX, clientY }) {
  const tip = fill(
    byId("tip"),
    h("b", `Trial ${trial.id}`, comparing && ` of ${trial.run.name}`),
    facts([
      !isComplete(trial) && ["state", trial.state],
      ...objectives.map((metric) => [report.metrics[metric], score(trial, metric)]),
      countsEpochs && ["lineage_epochs", brief(trial.lineage_epochs)],
      trial.donor !== null && ["inherited", `${percent(trial.inherited)} from ${trial.donor}`],
    ]),
  );
  tip.hidden = false;
  const beside = (at, size, room) => Math.max(0, at + 14 + size > room ? at - 14 - size : at + 14);
  tip.style.left = `${beside(clientX, tip.offsetWidth, innerWidth)}px`;
  tip.style.top = `${beside(clientY, tip.offsetHeight, innerHeight)}px`;
}
