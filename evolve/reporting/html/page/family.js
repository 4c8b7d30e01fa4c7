// The family tree. Each trial hangs from its donor or, without one, from its first parent.

const SMALL_FAMILY = 60;
const SHARE_STEPS = 4;

/** List these trials and all that they descend from, by id. */
function withForebears(trials) {
  const found = new Set(trials);
  for (const trial of found) for (const forebear of forebears(trial)) found.add(forebear);
  return [...found].sort((a, b) => a.id - b.id);
}

/** Give each trial a [column, row], with its forebears to its left. */
function layOutFamily(trials) {
  const spots = new Map();
  const heirs = new Map([[undefined, []]]);
  for (const trial of trials) {
    const from = forebears(trial);
    spots.set(trial, [Math.max(-1, ...from.map((other) => spots.get(other)[0])) + 1, 0]);
    heirs.set(trial, []).get(from[0]).push(trial);
  }
  // Without recursion, since a lineage can be thousands long.
  const rows = new Map();
  for (const trial of [...trials].reverse()) {
    rows.set(trial, heirs.get(trial).reduce((sum, heir) => sum + rows.get(heir), 0) || 1);
  }
  for (const trial of [undefined, ...trials]) {
    let top = trial ? spots.get(trial)[1] - rows.get(trial) / 2 : 0;
    for (const heir of heirs.get(trial)) {
      spots.get(heir)[1] = top + rows.get(heir) / 2;
      top += rows.get(heir);
    }
  }
  return { spots, rows: heirs.get(undefined).reduce((sum, root) => sum + rows.get(root), 0) };
}

/** Trace an edge that reaches its target's row within `reach` columns, and then runs level. */
function bend([x0, y0], [x1, y1], steps, reach = x1 - x0) {
  const eased = Array.from({ length: steps + 1 }, (_, step) => step / steps);
  return [...eased.map((t) => [x0 + reach * t, y0 + (y1 - y0) * t * t * (3 - 2 * t)]), [x1, y1]];
}

function familyFigure(trials, spots, width) {
  const columns = trials.reduce((most, trial) => Math.max(most, spots.get(trial)[0]), 0) + 1;
  const small = trials.length <= SMALL_FAMILY && width / columns > 34;
  const [x, y] = [0, 1].map((part) => (trial) => spots.get(trial)[part]);
  const steps = trials.length > 1000 ? 1 : 16;
  const edge = (trial, from = forebears(trial)[0]) =>
    bend(spots.get(from), spots.get(trial), steps, from === forebears(trial)[0] ? 0.5 : undefined);
  const heirs = trials.filter((trial) => trial.donor !== null);
  const thickness = small ? 1 : 0.5;
  const handed = Array.from({ length: SHARE_STEPS }, (_, step) => {
    const within = heirs.filter((t) => Math.ceil(t.inherited * SHARE_STEPS) === step + 1);
    const name = `${(100 * step) / SHARE_STEPS}–${percent((step + 1) / SHARE_STEPS)}`;
    const line = { color: colours.faint, width: thickness * (1 + step) };
    return lines(within.map((trial) => edge(trial)), line, { name, showlegend: true });
  });
  // In a large family, only the chosen trial's other parents: all of them would hide the tree.
  const genesOnly = trials.flatMap((trial) =>
    forebears(trial)
      .filter((from, n) => from.id !== trial.donor && (n === 0 || small || trial === shown.trial))
      .map((from) => edge(trial, from)),
  );
  const chosen = spots.has(shown.trial) ? lineage(shown.trial).slice(0, -1) : [];
  const size = small ? 21 : markerSize(trials.length) + 1;
  const kept = trials.filter(isKept);
  const passed = trials.filter((trial) => !isKept(trial));
  const joints = { mode: "markers", x: passed.map(x), y: passed.map(y), hoverinfo: "skip" };
  const nodes = (among, color, ink, rim) =>
    points(among, x, y, { size, color, opacity: 1, line: { color: rim, width: 1 } }, {
      mode: small ? "markers+text" : "markers",
      text: among.map((trial) => String(trial.id)),
      textfont: { size: 10, color: ink },
    });
  const shares = (small && width / columns > 75 ? heirs : []).map((trial) => ({
    x: x(trial),
    y: y(trial),
    text: percent(trial.inherited),
    font: { size: 10 },
    showarrow: false,
    xanchor: "right",
    xshift: -13,
    yshift: 10,
  }));
  const dotted = { color: colours.faint, width: 1, dash: "2px,3px" };
  const { card, ink, faint, bad } = colours;
  return [
    [
      lines(genesOnly, dotted, { name: "genes only", showlegend: true, opacity: 0.7 }),
      ...handed,
      lines(chosen.map((trial) => edge(trial)), { color: colours.chosen, width: 4 * thickness }),
      { ...joints, marker: { size: small ? 9 : 3, color: faint }, showlegend: false },
      nodes(kept.filter((t) => !t.pareto && t.state !== "failed"), card, ink, faint),
      nodes(kept.filter((trial) => trial.state === "failed"), card, bad, bad),
      nodes(kept.filter((trial) => trial.pareto), shown.run.colour, card, shown.run.colour),
      ring(kept, x, y, size + 7),
    ],
    {
      xaxis: { visible: false, range: [-0.03 * columns - 0.1, 1.03 * columns - 0.9] },
      yaxis: { visible: false, autorange: "reversed" },
      annotations: shares,
      margin: { t: 44, r: 4, b: 4, l: 4 },
    },
  ];
}

function familySection() {
  const { run } = shown;
  const descendants = run.trials.filter((trial) => forebears(trial).length);
  if (!descendants.length) return null;
  const view = viewOf("family", run);
  const all = view.get("all", isFiltered() || run.trials.length <= 150 || !run.front.length);
  const trials = withForebears(withForebears(all ? descendants : run.front).filter(isKept));
  const { spots, rows } = layOutFamily(trials);
  const height = view.get("height", Math.min(Math.max(60 + 30 * rows, 180), 640));
  const scopes = [`ancestors of the ${frontName}`, "every family"];
  const changed = (scope) => view.set({ all: scope === scopes[1] });
  const note =
    "Descent runs from left to right. A line's weight is the share of parameters that the child " +
    `inherited, and filled trials are the ${frontName}.` +
    (isFiltered() ? " Small dots are ancestors that the filter leaves out." : "");
  return [
    head(ofRun("Family tree"), note, menu("show", scopes, scopes[Number(all)], changed)),
    chart(view, height, (width) => familyFigure(trials, spots, width)),
  ];
}
