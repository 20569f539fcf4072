// What keeps a served page up to date: progress bars, a list that follows its runs, and word of a stopped viewer.

const POLL_MS = 1000;
const MAX_LIVE_CELLS = 24;

function progressLine({ done, planned, outcomes, cost }, name) {
  const facts = [
    planned ? `${whole(done)} of ${whole(planned)}` : "not begun",
    outcomes.failed > 0 && `${whole(outcomes.failed)} failed`,
    cost !== null && dollars(cost),
  ];
  const bar = el("progress", { max: planned || 1, value: done, "aria-label": "Samples done" });
  return el("li", {}, name, bar, el("small", {}, present(facts).join(" · ")));
}

function progressLines(progress) {
  const link = el("a", { href: `report?${new URLSearchParams({ run: progress.name })}` }, el("b", {}, progress.name));
  const open = progress.cells.filter((cell) => progress.cells.length <= MAX_LIVE_CELLS || cell.done < cell.planned);
  return [progressLine(progress, link), open.slice(0, MAX_LIVE_CELLS).map((cell) => progressLine(cell, el("span", {}, cell.name)))];
}

const NO_VIEWER = "The viewer has stopped. Run aimo view again, then reload this page.";
const NEW_VIEWER = "The viewer has started again at a new address. Reload this page to enter it.";

async function askProgress() {
  const response = await fetch(`progress${location.search}`).catch(() => null);
  if (!response?.ok) return { trouble: !response ? NO_VIEWER : response.status === 403 ? NEW_VIEWER : await response.text() };
  return response.json();
}

async function watch() {
  const home = document.getElementById("live");
  const lines = el("ul", { class: "progress" });
  const status = el("span", { role: "status" });
  const section = card("progress", "Under way", status, lines, el("button", { click: () => location.reload() }, "Update the scores"));
  const alert = el("p", { class: "stopped", role: "alert" });
  section.hidden = alert.hidden = true;
  fill(home, section);
  document.querySelector(".toolbar").append(alert);
  // The first look is taken even in a hidden tab, or a run that ends meanwhile would never be missed.
  for (let isFirst = true; ; isFirst = false, await new Promise((resume) => setTimeout(resume, POLL_MS))) {
    if (document.hidden && !isFirst) continue;
    const { running, edition, trouble = "" } = await askProgress().catch(() => ({ trouble: NO_VIEWER }));
    if (alert.textContent !== trouble) fill(alert, trouble);
    alert.hidden = !trouble;
    if (trouble) continue;
    if (home.dataset.edition && home.dataset.edition !== edition) return location.reload();
    // Once it ends, the scores are final; but a reader in mid-page is not to be moved.
    if (!section.hidden && !running.length && scrollY < 200) return location.reload();
    section.hidden &&= !running.length;
    const words = running.length ? "The scores below are from when this page was loaded." : "It has ended.";
    if (status.textContent !== words) fill(status, words);
    const focused = [...lines.querySelectorAll("a")].indexOf(document.activeElement);
    fill(lines, running.map(progressLines));
    lines.querySelectorAll("a")[focused]?.focus({ preventScroll: true });
  }
}

// Only a link without this mark opens at its transcript while a large page is being made.
history.replaceState(history.state, "", location.pathname + location.search.replace(/&whole$/, "") + location.hash);
watch();
