// Draws charts with Plotly, and gives them the page's look, zoom, tooltip and clicks.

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
 * Describe an element that shows `figure(width)`, which gives Plotly's traces and then its layout.
 * A trace's `trials` are what its points stand for. `picked` takes clicks on other traces' points.
 */
function chart(view, height, figure, picked) {
  return h("div.chart", { style: `height: ${height}px`, view, figure, picked });
}

/** Redraw the charts that are near the window, and let go of those that have left the page. */
function repaintAll() {
  for (const element of document.querySelectorAll(".chart")) {
    charts.add(element);
    nearness.observe(element);
  }
  for (const element of charts) {
    element.stale = true;
    if (!element.isConnected) {
      charts.delete(element);
      nearness.unobserve(element);
      Plotly.purge(element);
    } else if (element.near) {
      paint(element);
    }
  }
}

/** Space a log axis's ticks, since Plotly would crowd nine labels into each decade. */
function logTicks(values, zoom, room) {
  const sorted = Float64Array.from(values.filter((value) => value > 0), Math.log10).sort();
  const decades = Math.abs(zoom ? zoom[1] - zoom[0] : sorted.at(-1) - sorted[0]);
  if (!(decades > 0.8)) return { nticks: Math.ceil(room / 2) }; // Plotly spaces these evenly
  const oneTwoFive = decades < 1.6 || 3 * decades < room;
  return { dtick: oneTwoFive ? "D2" : Math.ceil(decades / room) };
}

function paint(element) {
  const first = !element.traces;
  const { clientWidth: width, clientHeight: height, view } = element;
  const [traces, layout] = element.figure(width);
  Object.assign(element, { traces, stale: false });
  const roomForLabels = { x: width / 75, y: height / 35 };
  for (const [letter, room] of Object.entries(roomForLabels)) {
    const [each, zoom] = [layout[`${letter}axis`], view.zoom[`${letter}axis`]];
    // The view keeps the zoom. Plotly would drop it whenever the figure's own range changed.
    Object.assign(each, { uirevision: false }, zoom && { range: [...zoom], autorange: false });
    if (each.type !== "log") continue;
    Object.assign(each, logTicks(traces.flatMap((trace) => trace[letter]), zoom, room));
  }
  const look = {
    height,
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
    modeBarButtons: [["zoom2d", "pan2d", "autoScale2d", "toImage"]],
    doubleClick: "autosize",
    displaylogo: false,
    responsive: true,
    showTips: false,
  });
  if (first) listen(element);
}

function listen(element) {
  const trialAt = ({ points: [point] }) =>
    element.traces[point.curveNumber].trials?.[point.pointNumber];
  element.on("plotly_relayout", (changes) => {
    const { zoom } = element.view;
    for (const [name, part] of Object.keys(changes).map((key) => key.split("."))) {
      if (part?.startsWith("range")) zoom[name] = [...element.layout[name].range];
      else if (part === "autorange" && changes[`${name}.${part}`]) delete zoom[name];
    }
    draw();
  });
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
      ["distilled from", trial.teacher],
    ]),
  );
  tip.hidden = false;
  const beside = (at, size, room) => Math.max(0, at + 14 + size > room ? at - 14 - size : at + 14);
  tip.style.left = `${beside(clientX, tip.offsetWidth, innerWidth)}px`;
  tip.style.top = `${beside(clientY, tip.offsetHeight, innerHeight)}px`;
}
