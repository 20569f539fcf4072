// Shown while the viewer makes a large page. A linked transcript comes first, since it needs no whole journal.

const DATA = JSON.parse(document.getElementById("data").textContent);

async function showLinked({ run, problem, sample, raw }) {
  const body = JSON.stringify({ run, problem, sample: Number(sample) });
  const response = problem && (await fetch(`linked${location.search}`, { method: "POST", body }));
  const found = response?.ok && (await response.json());
  if (!found) return false;
  const view = transcriptView({ name: found.name, series: 0 }, found, raw ? null : found.formulas);
  fill(document.getElementById("linked"), el("article", { class: "card reader", "aria-label": "Transcript" }, view));
  return true;
}

async function cover() {
  const [link, waiting] = ["whole", "waiting"].map((id) => document.getElementById(id));
  document.getElementById("nav").append(themeButton());
  link.hash = location.hash;
  if (!(await showLinked(address()))) return location.replace(link.href);
  // Whoever is reading a transcript is not to be moved, so the page is only made ready.
  const response = await fetch(link.href);
  if (!response.ok) return fill(waiting, await response.text());
  fill(document.querySelector("h1"), "One transcript");
  fill(waiting, "The scores and charts are ready.");
}

cover().catch(() => fill(document.getElementById("waiting"), "The viewer does not answer."));
