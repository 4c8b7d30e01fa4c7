// Draws the page. Every section is a function of the report and the reader's choices.

/** Each section's id, the text of its link, and the function that describes its content. */
const SECTIONS = [
  ["front", frontTitle, frontSection],
  ["leaderboard", () => "Leaderboard", leaderboardSection],
  ["progress", () => "Progress", progressSection],
  ["family", () => "Family tree", familySection],
  ["curves", () => "Learning curves", curvesSection],
  ["genes", () => "Genes", genesSection],
  ["failures", () => "Failures", failuresSection],
  ["workers", () => "Workers", timelineSection],
  ["settings", () => "Settings", settingsSection],
];

/** The link leaves the address alone, because that holds the reader's choices. */
function sectionLink([id, title]) {
  const onclick = (event) => {
    event.preventDefault();
    byId(id).scrollIntoView();
    focusOn(byId(id));
  };
  return h("a", { key: id, href: `#${id}`, onclick }, title());
}

function runMenu() {
  const names = runs.map((run) => run.name);
  const changed = (name) => change(shown, { run: runs[names.indexOf(name)], picked: null });
  return menu("run", names, shown.run.name, changed);
}

/** Bring the whole page up to date, in place. */
function draw() {
  keepingFocus(() => {
    drawSummary();
    drawTrial();
    for (const [id, , content] of SECTIONS) fillSection(id, content());
    fill(byId("links"), SECTIONS.filter(([id]) => !byId(id).hidden).map(sectionLink));
    fill(byId("run-choice"), runMenu());
    fillSection("filtered", filterNotice());
  });
  document.title = `${report.title} · evolve`;
  pinColumns();
  repaintAll();
  writeAddress();
}

/** Take in a report's data, and work out all that follows from it. */
function prepare(data) {
  loadReport(data);
  readColours();
  boardColumns = makeColumns();
  applyFilter();
}

function followAddress() {
  readAddress();
  turnToTrial(shown.trial);
  draw();
}

prepare(JSON.parse(byId("data").textContent));
followAddress();

addEventListener("hashchange", followAddress);
addEventListener("resize", pinColumns);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => {
  readColours();
  draw();
});
addEventListener("scroll", () => (byId("tip").hidden = true), { passive: true });
addEventListener("beforeprint", () => {
  for (const element of charts) if (element.stale) paint(element);
});
