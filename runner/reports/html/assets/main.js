// The parts of the page below the leaderboards, for one dataset at a time.

function setup(board) {
  const values = (name) => board.runs.map((run) => run.facts[name]);
  const differs = (name) => new Set(values(name)).size > 1;
  const names = Object.keys(board.runs[0].facts).filter((name) => values(name).some(Boolean));
  const rows = names.map((name) => [name, ...values(name).map((value) => el(differs(name) ? "b" : "span", {}, value || "–"))]);
  const about = board.runs.length > 1 ? "What differs between the runs is in bold." : null;
  return card("setup", "Setup", about, table(["Setting", ...board.runs.map(named)], rows));
}

function boardView(board) {
  const transcripts = transcriptBrowser(board);
  const charts = [
    costChart(board),
    outcomeChart(board),
    curveChart(board, "pass"),
    curveChart(board, "maj"),
    spreadChart(board, "tokens"),
    spreadChart(board, "seconds"),
  ];
  return [trendChart(board), el("div", { class: "charts", id: "charts" }, charts), heatMap(board, transcripts.open), transcripts, setup(board)];
}

function themeButton() {
  const root = document.documentElement;
  const system = matchMedia("(prefers-color-scheme: dark)");
  const isDark = () => (root.dataset.theme ? root.dataset.theme === "dark" : system.matches);
  const button = el("button", { id: "theme" });
  const label = () => fill(button, isDark() ? "Light" : "Dark");
  button.addEventListener("click", () => {
    root.dataset.theme = isDark() ? "light" : "dark";
    label();
  });
  system.addEventListener("change", label);
  label();
  return button;
}

function start() {
  const boards = JSON.parse(document.getElementById("boards").textContent);
  boards.forEach((board, index) => {
    board.index = index;
    board.runs.forEach((run, at) => (run.index = at));
    const names = document.querySelectorAll(".board")[index].querySelectorAll(":scope > table .name b");
    names.forEach((name, at) => name.prepend(swatch(board.runs[at].series)));
  });
  const view = el("div");
  const show = (index) => fill(view, boardView(boards[index]));
  const picker = choice("Details for", boards.map((board) => [board.index, board.name]), show);
  fill(document.getElementById("details"), boards.length > 1 && el("div", { class: "picker" }, picker), view);
  const links = ["Charts", "Problems", "Transcripts", "Setup"].map((name) => el("a", { href: `#${name.toLowerCase()}` }, name));
  fill(document.getElementById("nav"), links, themeButton());
  show(0);
}

start();
