// Draws the page, and redraws what follows the reader's choices.

const LINKS = {
  front: objectives.length > 1 ? "Front" : "Trials",
  leaderboard: "Leaderboard",
  progress: "Progress",
  family: "Family tree",
  curves: "Learning curves",
  genes: "Genes",
  failures: "Failures",
  workers: "Workers",
  settings: "Settings",
};

/** It leaves the address alone, for that holds the reader's choices. */
function sectionLink(id, title) {
  const onclick = (event) => {
    event.preventDefault();
    byId(id).scrollIntoView();
    focusOn(byId(id));
  };
  return h("a", { href: `#${id}`, onclick }, title);
}

function drawRunSections() {
  drawFamily();
  drawCurves();
  drawGenes();
  drawFailures();
  drawTimeline();
  const there = Object.entries(LINKS).filter(([id]) => !byId(id).hidden);
  fill(byId("links"), there.map(([id, title]) => sectionLink(id, title)));
  if (runMenu) runMenu.lastChild.selectedIndex = runs.indexOf(shown.run);
}

const runMenu = menu("run", runs.map((run) => run.name), 0, (index) =>
  show(firstChoice([runs[index]]), runs[index]),
);

readColours();
readAddress();
fill(byId("run-choice"), runMenu);
drawSummary();
drawFront();
drawTrial();
drawLeaderboard();
drawProgress();
drawSettings();
drawRunSections();

onChange("run", drawRunSections);
onChange("trial", drawTrial);
onChange("trial", repaintAll);
follow("filter", drawFilterNotice);
for (const redraw of [markFilteredOut, drawFamily, drawFailures, repaintAll]) {
  onChange("filter", redraw);
}
for (const what of ["trial", "filter", "board"]) onChange(what, writeAddress);
addEventListener("hashchange", () => location.reload());
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => {
  readColours();
  repaintAll();
});
addEventListener("scroll", () => (byId("tip").hidden = true), { passive: true });
addEventListener("beforeprint", () => {
  for (const element of charts) if (element.isConnected && element.stale) paint(element);
});
