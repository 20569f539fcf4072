// The viewer's progress bars, for whatever is under way.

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

async function watch() {
  const lines = el("ul", { class: "progress" });
  const status = el("span", { role: "status" });
  const section = card("progress", "Under way", status, lines, el("button", { click: () => location.reload() }, "Update the scores"));
  for (let hasRun = false; ; await new Promise((resume) => setTimeout(resume, POLL_MS))) {
    if (document.hidden) continue;
    const running = await fetch(`progress${location.search}`).then((response) => response.json()).catch(() => null);
    // Once it ends, the scores are final; but a reader in mid-page is not to be moved.
    if (hasRun && running?.length === 0 && scrollY < 200) return location.reload();
    hasRun ||= running?.length > 0;
    if (!hasRun) continue;
    if (!section.isConnected) fill(document.getElementById("live"), section);
    const words = !running ? "The viewer does not answer." : running.length ? "The scores below are from when this page was loaded." : "It has ended.";
    if (status.textContent !== words) fill(status, words);
    if (!running) continue;
    const focused = [...lines.querySelectorAll("a")].indexOf(document.activeElement);
    fill(lines, running.map(progressLines));
    lines.querySelectorAll("a")[focused]?.focus({ preventScroll: true });
  }
}

// Only a link without this mark opens at its transcript while a large page is being made.
history.replaceState(null, "", location.pathname + location.search.replace(/&whole$/, "") + location.hash);
watch();
