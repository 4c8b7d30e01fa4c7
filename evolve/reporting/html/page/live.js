// Under `evolve watch`, asks the server for news (see server.py) and updates the page in place.

const ASK_EVERY_MS = 1000;
const PATIENCE_MS = 5000;
/** Much longer than the patience, so that a large update can still arrive over a slow link. */
const GIVE_UP_MS = 120_000;
const SILENT = "evolve watch does not answer.";
const REPLACED = "Another evolve watch now uses this port. Open the address that it printed.";

let lastHeard = new Date();

function showNotice(problem) {
  const age = `This page shows the run as it was at ${lastHeard.toLocaleTimeString()}.`;
  fillSection("notice", problem && [h("b", problem), " ", age]);
}

/** Show a newer report. The reader's choices stay, unless it is of another run. */
function takeIn(next) {
  const sameRun = next.opening === report.opening;
  const focusedRow = document.activeElement.trial;
  prepare(next);
  const again = (trial) => (sameRun && trial && runs[0].trials[trial.id]) || null;
  if (!sameRun) {
    views.clear();
    unpacked = null;
    board.page = 0;
  }
  if (again(focusedRow)) turnToTrial(again(focusedRow));
  change(shown, { run: runs[0], picked: again(shown.picked), previous: again(shown.previous) });
}

/** Fetch the run's `status` with its `report` if that has changed, or else a `problem`. */
async function askForNews() {
  const waiting = setTimeout(() => showNotice(SILENT), PATIENCE_MS);
  try {
    const address = `data${location.search}&version=${report.live}`;
    const answer = await fetch(address, { signal: AbortSignal.timeout(GIVE_UP_MS) });
    return answer.status === 403 ? { problem: REPLACED } : await answer.json();
  } catch {
    return { problem: SILENT };
  } finally {
    clearTimeout(waiting);
  }
}

function keepUp() {
  setTimeout(async () => {
    try {
      if (!document.hidden) showNews(await askForNews());
    } finally {
      keepUp();
    }
  }, ASK_EVERY_MS);
}

function showNews({ problem, status, report: next }) {
  showNotice(problem);
  // A redraw would disturb a drag. The next request brings the same news again.
  if (problem || document.querySelector("main :active, .dragcover")) return;
  lastHeard = new Date();
  (next ?? report).runs[0].status = status;
  if (next) takeIn(next);
  else keepingFocus(drawSummary);
}

if (report.live) keepUp();
