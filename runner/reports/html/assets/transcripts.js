// The list of samples and its filters, beside the one or two transcripts being read. All of it follows the address.

const LIST_PAGE = 400;
const NARROW = matchMedia("(max-width: 860px)");

function transcriptFilters(board) {
  const runs = board.allRuns;
  const total = (count) => sum(runs.map((run) => count(run) ?? 0));
  const set = (name, also) => (value) => go({ ...board.place, ...NO_TRANSCRIPT, beside_sample: "", ...also, [name]: value });
  const counts = (labels, count) =>
    labels.filter(([key]) => total((run) => count(run)[key])).map(([key, text]) => [key, `${text} (${whole(total((run) => count(run)[key]))})`]);
  const menu = (name, label, options) => options.length > 0 && choice(label, [["", "All"], ...options], set(name));
  const causes = [...new Set(runs.flatMap((run) => Object.keys(run.causes)))];
  const nights = DATA.nights.filter((one) => one.isNight).length;
  const find = el("input", { type: "search", placeholder: nights > 1 ? `Find in ${whole(nights)} nights` : "Find in replies", "aria-label": "Find in replies" });
  // A new search is of the whole page, whichever run and problem were being read.
  const search = () => find.value.trim() !== address().find && set("find", { only_run: "", only_problem: "", ...NO_BESIDE })(find.value.trim());
  build(find, { change: search, search }, []);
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
  const panes = transcriptPanes();
  const status = el("p", { class: "note", role: "status" });
  const chip = el("button", { class: "chip", hidden: "", click: () => go({ only_problem: "" }).then(focusList) });
  const more = el("button", { class: "more", hidden: "", click: listMore }, "List more");
  const back = el("button", { class: "back", click: leaveTranscripts }, "↑ Problems ", el("kbd", {}, "Esc"));
  let [most, listed, listing, turn] = [LIST_PAGE, null, [], 0];

  const open = (place, options) => go({ ...place, ...(place.problem !== panes.opened()[0]?.problem && { beside_sample: "" }) }, options);

  const focusList = () => (list.querySelector("[tabindex='0']") ?? panes.first).focus({ preventScroll: true });

  async function listMore() {
    most += LIST_PAGE;
    await show(address());
    if (more.hidden) focusList();
  }

  async function showList(state, isLatest) {
    const filters = Object.fromEntries(FILTERS.map((name) => [name, state[name]]));
    const wanted = JSON.stringify([filters, most]);
    if (wanted === listed) return;
    listed = null;
    if (state.find) fill(status, "Searching…");
    const offered = state.find ? [...PLACED.values()] : board.allRuns;
    const chosen = offered.some((run) => run.id === state.only_run) ? [PLACED.get(state.only_run)] : offered;
    const found = await SOURCE.list(chosen, filters, most);
    if (!isLatest()) return;
    [listed, listing] = [wanted, found.samples];
    const runs = new Map(offered.map((run) => [run.id, run]));
    fill(list, listing.map((one) => listItem(one, runs.get(one.run), async (place) => (await open(place), reveal()))));
    fill(status, listSummary(chosen, state, found), state.find && widerSearch(state));
    more.hidden = found.count !== null && found.count <= listing.length;
  }

  async function showTranscripts(state, isLatest) {
    const main = await mainSample(state, listing);
    if (!isLatest()) return;
    const at = listing.findIndex((one) => one.run === main?.run && one.problem === main.problem && one.sample === main.sample);
    [...list.children].forEach((button, index) => {
      button.tabIndex = index === Math.max(0, at) ? 0 : -1;
      button.ariaCurrent = index === at ? "true" : null;
    });
    keepInView(list, list.children[at]);
    await panes.show(state, main, isLatest);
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
      if (isLatest()) await showTranscripts(state, isLatest);
    } catch (error) {
      if (listed === null) fill(status);
      panes.fail(error);
    }
    if (isLatest()) section.ariaBusy = "false";
  }

  // Brings what is open into view, and its first hit. On a narrow screen it lies below the list.
  function reveal() {
    panes.node.scrollIntoView({ block: NARROW.matches ? "start" : "nearest" });
    panes.showHit(0);
  }

  function enter() {
    section.scrollIntoView();
    (list.querySelector("[aria-current]") ?? panes.first).focus({ preventScroll: true });
    reveal();
  }

  arrowKeys(list, 1, async (button) => (await open(button.place, { replace: true }), NARROW.matches || reveal()));
  const section = card(
    "transcripts",
    "Transcripts",
    keptExplanation(board.allRuns),
    el("div", { class: "controls" }, Object.values(controls), chip),
    status,
    el("div", { class: "browser" }, el("div", { class: "side" }, list, more), panes.node),
  );
  section.firstChild.prepend(back);
  section.addEventListener("keydown", (event) => event.key === "Escape" && !event.target.matches("[type=search]") && leaveTranscripts());
  return Object.assign(section, { show, enter, reveal, opened: panes.opened, place: board.place });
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

function listSummary(runs, state, { samples, count, isPartial }) {
  if (count === null) return `Showing the first ${counted(samples.length, "sample")} found.`;
  const isNarrowed = ["outcome", "check", "cause", "doubtful", "find"].some((name) => state[name]);
  const planned = sum(runs.map((run) => (state.only_problem ? run.samples : run.planned)));
  const listed = count > samples.length ? ` The first ${whole(samples.length)} are listed.` : "";
  const nights = new Set(runs.map((run) => run.night)).size;
  const scope = `${state.find && nights > 1 ? ` in ${nights} nights` : ""}${runs.every(isWhole) ? "" : ", of those in this file"}`;
  const cut = isPartial ? " Parts of long texts are not in this file; aimo view searches them too." : "";
  return `${whole(count)} of ${counted(planned, "sample")}${isNarrowed ? " match" : ""}${scope}.${listed}${cut}`;
}

// A night's page has only the scores of most nights in its trend, so the search is offered on a page of them all.
function widerSearch({ find }) {
  const all = byId("all-nights");
  return all && [" ", el("a", { href: `${all.href}#${query({ find })}` }, "Search every night of the trend")];
}

// A search's hits come from any night and dataset, so each says which.
function listItem({ outcome, problem, sample, answer, doubtful }, run, open) {
  const place = { run: run.id, problem, sample };
  const where = run.date && [DATA.datasets.length > 1 && DATA.datasets[run.dataset].name, DATA.nights.length > 1 && run.date];
  const button = el(
    "button",
    { tabindex: -1, click: () => open(place) },
    outcomeGlyph(outcome),
    el("span", { class: "what" }, el("b", {}, problem), ` #${sample}`, present([run.name, where]).map((text) => el("small", {}, text))),
    el("span", { class: "result" }, answer ?? "–", el("small", {}, OUTCOMES[outcome][0], doubtful && ", doubtful")),
  );
  return Object.assign(button, { place });
}
