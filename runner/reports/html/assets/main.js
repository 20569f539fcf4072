// The page for one night and one dataset at a time.

const MAX_DRAWN_RUNS = DATA.mostDrawn;
const RUNS = new Map(DATA.runs.map((run) => [run.id, run]));
const PLACED = placeRuns();
const byId = (id) => document.getElementById(id);
const shown = { night: null, board: null, heat: null, browser: null, cameFrom: null };

function setup(board) {
  const values = (name) => board.runs.map((run) => run.facts[name] ?? "");
  const differs = (name) => new Set(values(name)).size > 1;
  const names = [...new Set(board.runs.flatMap((run) => Object.keys(run.facts)))].filter((name) => values(name).some(Boolean));
  const rows = names.map((name) => [name, ...values(name).map((value) => el(differs(name) ? "b" : "span", {}, value || "–"))]);
  const about = board.runs.length > 1 ? "What differs between the runs is in bold." : null;
  const grid = table("Settings", ["Setting", ...board.runs.map(named)], rows);
  for (const row of grid.querySelectorAll("tbody tr:not(:has(b))")) {
    row.replaceChildren(row.cells[0], build(row.cells[1], { colspan: board.runs.length }, []));
  }
  return card("setup", "Setup", about, grid);
}

function boardOf(night, { dataset, measure, entrants }) {
  const allRuns = entrants.map((entrant) => ({ ...RUNS.get(entrant.run), ...entrant }));
  const runs = allRuns.slice(0, MAX_DRAWN_RUNS);
  return {
    ...DATA.datasets[dataset],
    measure,
    runs,
    allRuns,
    night: night.id,
    // What keeps the page on this board, once no run in the address does.
    place: { night: night === DATA.nights[0] ? "" : night.id, dataset: DATA.datasets.length > 1 ? DATA.datasets[dataset].name : "" },
    when: DATA.nights.length > 1 ? `${night.title}. ` : "",
    unshown: runs.length < allRuns.length && `Charts, problems and setup show the first ${runs.length} of ${whole(allRuns.length)} runs.`,
  };
}

function showBoard(board) {
  const charts = [
    tradeChart(board, "cost", ["cost", "tokens"], "price"),
    tradeChart(board, "speed", ["rate", "wait", "time"], "speed"),
    budgetChart(board),
    outcomeChart(board),
    curveChart(board, "pass"),
    curveChart(board, "maj"),
    spreadChart(board, "tokens"),
    spreadChart(board, "seconds"),
  ];
  [shown.heat, shown.browser] = [heatMap(board), transcriptBrowser(board)];
  fill(byId("details"), trendChart(board), el("div", { class: "charts", id: "charts" }, charts), shown.heat, shown.browser, setup(board));
}

function showNight(night) {
  const scores = byId("scores");
  if (shown.night) {
    // The first night comes as part of the page, so that it shows without scripts.
    shown.night.nodes = [...scores.childNodes];
    fill(scores, night.nodes ?? byId(`night-${DATA.nights.indexOf(night)}`).content);
  }
  for (const name of scores.querySelectorAll("[data-series]:not(:has(.swatch))")) name.prepend(swatch(Number(name.dataset.series)));
  shown.night = night;
}

async function chooseNight(night) {
  const { top, bottom } = shown.browser.getBoundingClientRect();
  const isReading = top < innerHeight / 2 && bottom > innerHeight / 2;
  await go({ dataset: shown.browser.place.dataset, ...carriedTo(night, address(), shown.browser.opened()) });
  if (!isReading) return;
  // What lies above has another height on another night.
  shown.browser.scrollIntoView();
  if (address().problem) shown.browser.reveal();
}

function showPickers(night, board) {
  const focused = document.activeElement.closest("#pickers *")?.ariaLabel;
  const dated = DATA.nights.filter((one) => one.isNight).reverse();
  const turn = (label, sign, step) => {
    const next = dated[(night.isNight ? dated.indexOf(night) : dated.length) + step];
    return el("button", { "aria-label": label, title: label, "aria-disabled": String(!next), click: () => next && chooseNight(next.id) }, sign);
  };
  const nights = choice("Night", DATA.nights.map((one) => [one.id, present([one.title, one.verdict]).join(" · ")]), chooseNight);
  const names = night.boards.map((one) => DATA.datasets[one.dataset].name);
  const datasets = choice("Details for", names.map((name) => [name, name]), (dataset) => go({ ...NO_SELECTION, dataset, problems: "", page: "" }));
  nights.control.value = night.id;
  datasets.control.value = DATA.datasets[board.dataset].name;
  const stepper = el("div", { class: "stepper" }, nights, turn("Earlier night", "‹", -1), turn("Later night", "›", 1));
  fill(byId("pickers"), DATA.nights.length > 1 && stepper, names.length > 1 && datasets);
  [...byId("pickers").querySelectorAll("[aria-label]")].find((control) => control.ariaLabel === focused)?.focus({ preventScroll: true });
}

function render() {
  const state = address();
  // A link to a run still finds it once later nights have joined the page. A search's hit is read in place.
  const holds = (board) => board.entrants.some(({ run }) => run === ((!state.find && state.run) || state.only_run));
  const night =
    DATA.nights.find((one) => one.id === state.night) ?? DATA.nights.find((one) => one.boards.some(holds)) ?? DATA.nights[0];
  const board =
    night.boards.find(holds) ?? night.boards.find((one) => DATA.datasets[one.dataset].name === state.dataset) ?? night.boards[0];
  if (night !== shown.night) showNight(night);
  if (board !== shown.board) {
    shown.board = board;
    showPickers(night, board);
    showBoard(boardOf(night, board));
  }
  shown.heat.show(state);
  return shown.browser.show(state);
}

async function openTranscripts(filters, from) {
  shown.cameFrom = from;
  const run = RUNS.get(filters.run ?? filters.only_run);
  const dataset = DATA.datasets.length > 1 ? DATA.datasets[run.dataset].name : "";
  const isHere = shown.night.boards.some((board) => board.entrants.some((entrant) => entrant.run === run.id));
  await go({ ...NO_SELECTION, dataset, ...(!isHere && { night: "" }), ...filters });
  shown.browser.enter();
}

// A link that was followed or pasted leads to its transcripts. After Back or a reload the browser knows the place.
async function arrive() {
  const isNew = history.state !== VISITED;
  await render();
  history.replaceState(VISITED, "");
  if (isNew && Object.keys(NO_SELECTION).some((name) => address()[name])) shown.browser.enter();
}

function leaveTranscripts() {
  const target = shown.cameFrom?.isConnected ? shown.cameFrom : document.querySelector(".heat [tabindex='0']");
  target?.scrollIntoView({ block: "center" });
  target?.focus();
}

function jump(id) {
  if (!byId(id)) return jump("charts"); // only another dataset has a trend
  build(byId(id), { tabindex: -1 }, []).focus({ preventScroll: true });
  byId(id).scrollIntoView();
}

function start() {
  const hasTrend = DATA.datasets.some((one) => one.trends.length);
  const parts = present(["Scores", hasTrend && "Trend", "Charts", "Problems", "Transcripts", "Setup"]);
  build(byId("nav"), {}, [parts.map((name) => el("button", { class: "link", click: () => jump(name.toLowerCase()) }, name)), themeButton()]);
  byId("scores").addEventListener("click", (event) => {
    const link = event.target.closest("a[href^='#']");
    if (!/[#&](only_)?run=/.test(link?.hash) || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    openTranscripts(fields(link.hash), link);
  });
  addEventListener("popstate", arrive);
  showNight(DATA.nights[0]);
  arrive();
}

start();
