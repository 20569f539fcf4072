// The list of samples and its filters, beside the transcript being read. All of it follows the address.

const LIST_PAGE = 400;

function transcriptFilters(board) {
  const runs = board.allRuns;
  const total = (count) => sum(runs.map((run) => count(run) ?? 0));
  const set = (name) => (value) => go({ ...NO_TRANSCRIPT, [name]: value });
  const counts = (labels, count) =>
    labels.filter(([key]) => total((run) => count(run)[key])).map(([key, text]) => [key, `${text} (${whole(total((run) => count(run)[key]))})`]);
  const menu = (name, label, options) => options.length > 0 && choice(label, [["", "All"], ...options], set(name));
  const causes = [...new Set(runs.flatMap((run) => Object.keys(run.causes)))];
  const find = el("input", { type: "search", placeholder: "Find in replies", "aria-label": "Find in replies" });
  find.addEventListener("change", () => set("find")(find.value));
  return {
    only_run: runs.length > 1 && menu("only_run", "Run", runs.map((run) => [run.id, run.name])),
    outcome: menu("outcome", "Outcome", counts(Object.entries(OUTCOMES).map(([key, [text]]) => [key, text]), (run) => run.outcomes)),
    check: menu("check", "Check", counts(Object.keys(CHECKS).map((key) => [key, key]), (run) => run.checks)),
    cause: menu("cause", "Error", counts(causes.map((cause) => [cause, cause]), (run) => run.causes)),
    find,
    doubtful: checkbox(`Doubtful extraction (${whole(total((run) => run.doubtful))})`, (on) => set("doubtful")(on ? "1" : "")),
    raw: checkbox("As written", (on) => go({ raw: on ? "1" : "" }, { replace: true })),
  };
}

function transcriptBrowser(board) {
  const controls = transcriptFilters(board);
  const list = el("div", { class: "list", role: "group", "aria-label": "Samples" });
  const reader = el("article", { class: "reader", tabindex: 0, "aria-label": "Transcript" });
  const status = el("p", { class: "note", role: "status" });
  const chip = el("button", { class: "chip", hidden: "", click: () => go({ only_problem: "" }) });
  const more = el("button", { class: "more", hidden: "", click: () => ((most += LIST_PAGE), show(address())) }, "List more");
  const back = el("button", { class: "back", click: leaveTranscripts }, "↑ Problems ", el("kbd", {}, "Esc"));
  const runs = new Map(board.allRuns.map((run) => [run.id, run]));
  let [most, listed, listing, reading, turn] = [LIST_PAGE, null, null, null, 0];

  async function showList(state, isLatest) {
    const filters = Object.fromEntries(FILTERS.map((name) => [name, state[name]]));
    const wanted = JSON.stringify([filters, most]);
    if (wanted === listed) return;
    if (state.find) fill(status, "Searching…");
    const chosen = runs.has(state.only_run) ? [runs.get(state.only_run)] : board.allRuns;
    const found = await SOURCE.list(chosen, filters, most);
    if (!isLatest()) return;
    [listed, listing] = [wanted, found.samples];
    fill(list, listing.map((one) => listItem(one, runs.get(one.run))));
    fill(status, listSummary(chosen, state, found));
    more.hidden = found.count !== null && found.count <= listing.length;
  }

  async function showTranscript(state, isLatest) {
    const { run, problem, sample } = state.problem ? state : (listing[0] ?? {});
    const at = listing.findIndex((one) => one.run === run && one.problem === problem && one.sample === Number(sample));
    [...list.children].forEach((button, index) => {
      button.tabIndex = index === Math.max(0, at) ? 0 : -1;
      button.ariaCurrent = index === at ? "true" : null;
    });
    keepInView(list, list.children[at]);
    const wanted = JSON.stringify([run, problem, String(sample), state.raw]);
    if (wanted === reading) return;
    const found = runs.has(run) && (await SOURCE.transcript(runs.get(run), problem, Number(sample)));
    if (!isLatest()) return;
    reading = wanted;
    const missing = runs.has(run) ? ["This page does not hold that sample. Try ", showCommand(runs.get(run), problem, sample)] : "No sample matches.";
    fill(reader, found ? transcriptView(runs.get(run), found, state.raw ? null : found.formulas) : note(missing));
    reader.scrollTop = 0;
  }

  async function show(state) {
    const mine = ++turn;
    const isLatest = () => mine === turn;
    for (const [name, control] of Object.entries(controls)) setControl(control, state[name]);
    chip.hidden = !state.only_problem;
    fill(chip, `Problem ${state.only_problem} ✕`);
    section.ariaBusy = "true";
    try {
      await showList(state, isLatest);
      if (isLatest()) await showTranscript(state, isLatest);
    } catch (error) {
      reading = null;
      fill(reader, note(`The transcripts cannot be read: ${error.message}`));
    }
    if (isLatest()) section.ariaBusy = "false";
  }

  arrowKeys(list, 1, (button) => go(button.place, { replace: true }));
  const section = card(
    "transcripts",
    "Transcripts",
    keptExplanation(board.allRuns),
    el("div", { class: "controls" }, Object.values(controls), chip),
    status,
    el("div", { class: "browser" }, el("div", { class: "side" }, list, more), reader),
  );
  section.firstChild.prepend(back);
  section.addEventListener("keydown", (event) => event.key === "Escape" && !event.target.matches("[type=search]") && leaveTranscripts());
  return Object.assign(section, { show, enter: () => (list.querySelector("[tabindex='0']") ?? reader).focus({ preventScroll: true }) });
}

function setControl(control, value) {
  const input = control?.control ?? control;
  if (input) input[input.type === "checkbox" ? "checked" : "value"] = value;
}

// scrollIntoView would move the page as well.
function keepInView(list, item) {
  if (!item) return;
  const lowest = item.offsetTop + item.offsetHeight - list.clientHeight;
  list.scrollTop = Math.min(item.offsetTop, Math.max(lowest, list.scrollTop));
}

const takenSamples = (run) => run.planned - (run.outcomes.pending ?? 0) - (run.outcomes.skipped ?? 0);
const isWhole = (run) => DATA.served || run.kept >= takenSamples(run);

function keptExplanation(runs) {
  const taken = sum(runs.map(takenSamples));
  if (runs.every(isWhole)) return `Every finished or failed sample is here: ${whole(taken)} in all.`;
  return [
    `This file holds ${whole(sum(runs.map((run) => run.kept)))} of ${whole(taken)} transcripts, `,
    "spread over problems and outcomes, with doubtful and failing ones first. To read any of them: ",
    command("aimo", "view", ...(runs.length === 1 ? [runs[0].folder] : [])),
  ];
}

function listSummary(runs, state, { samples, count }) {
  if (count === null) return `Showing the first ${counted(samples.length, "sample")} found.`;
  const isNarrowed = ["outcome", "check", "cause", "doubtful", "find"].some((name) => state[name]);
  const planned = sum(runs.map((run) => (state.only_problem ? run.samples : run.planned)));
  const listed = count > samples.length ? ` The first ${whole(samples.length)} are listed.` : "";
  const scope = runs.every(isWhole) ? "" : " in this file";
  return `${whole(count)} of ${counted(planned, "sample")}${isNarrowed ? " match" : ""}${scope}.${listed}`;
}

function listItem({ outcome, problem, sample, answer, doubtful }, run) {
  const place = { run: run.id, problem, sample };
  const button = el(
    "button",
    { tabindex: -1, click: () => go(place) },
    outcomeGlyph(outcome),
    el("span", { class: "what" }, el("b", {}, problem), ` #${sample}`, el("small", {}, run.name)),
    el("span", { class: "result" }, answer ?? "–", el("small", {}, OUTCOMES[outcome][0], doubtful && ", doubtful")),
  );
  return Object.assign(button, { place });
}
