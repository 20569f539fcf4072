// Problems against runs, a page at a time so that a large dataset stays quick.

const HEAT_PAGE = 30;

function heatMap(board) {
  const rows = board.problems.map(([id, gold, opening], row) => ({ id, gold, opening, row, words: `${id} ${opening}`.toLowerCase() }));
  const { means, gaps } = DATA.nights.find((night) => night.id === board.night).boards.find((one) => one.entrants[0].run === board.runs[0].id);
  const orders = {
    dataset: ["Dataset order", (a, b) => a.row - b.row],
    ...(board.graded && { hardest: ["Hardest first", (a, b) => means[a.row] - means[b.row]] }),
    ...(board.graded && board.runs.length > 1 && { gap: ["Widest gap first", (a, b) => gaps[b.row] - gaps[a.row]] }),
  };
  const state = {};
  const change = (changes) => go({ ...board.place, page: "", ...changes }, { replace: true });
  const body = el("tbody");
  const status = el("span", { role: "status" });
  // A button that is truly disabled would lose the focus.
  const turn = (label, step) =>
    el("button", { click: (event) => event.target.ariaDisabled === "false" && change({ page: state.page + step + 1 }) }, label);
  const [back, on] = [turn("Previous", -1), turn("Next", 1)];

  function show({ order, problems, page: number }) {
    const wanted = JSON.stringify([order, problems, number]);
    if (wanted === state.shown) return;
    state.shown = wanted;
    menu.control.value = Object.hasOwn(orders, order) ? order : "dataset";
    search.value = isPaged ? problems : "";
    const found = rows.filter((row) => row.words.includes(search.value.toLowerCase())).sort(orders[menu.control.value][1]);
    state.page = Math.max(0, Math.min(parseInt(number) || 1, Math.ceil(found.length / HEAT_PAGE)) - 1);
    const from = state.page * HEAT_PAGE;
    const page = found.slice(from, from + HEAT_PAGE);
    fill(body, page.map((row) => heatLine(board, row)));
    body.querySelector("button")?.setAttribute("tabindex", 0);
    fill(status, page.length ? `${whole(from + 1)}–${whole(from + page.length)} of ${whole(found.length)}` : "No problem matches");
    back.ariaDisabled = from === 0;
    on.ariaDisabled = from + HEAT_PAGE >= found.length;
  }

  arrowKeys(body, board.runs.length);
  const search = el("input", {
    type: "search",
    placeholder: "Find a problem",
    "aria-label": "Find a problem",
    input: () => change({ problems: search.value }),
  });
  const isPaged = rows.length > HEAT_PAGE;
  const options = Object.entries(orders).map(([key, [text]]) => [key, text]);
  const menu = choice("Order", options, (order) => change({ order }));
  const controls = [
    options.length > 1 && menu,
    isPaged && [search, el("div", { class: "pager" }, status, back, on)],
  ];
  const headings = [
    el("th", { scope: "col", class: "problem" }, "Problem"),
    board.graded && el("th", { scope: "col", class: "gold" }, "Answer"),
    board.runs.map((run) => el("th", { scope: "col", class: "run" }, board.runs.length > 1 ? named(run) : "Result")),
  ];
  const about = board.graded
    ? "Correct samples on each problem; ✓ where the selected answer is right, ? where samples are still open."
    : "The answer that each run selected; ? where samples are still open.";
  const section = card(
    "problems",
    "Problems",
    `${board.when}${about} Choose a cell to read its transcripts.`,
    el("div", { class: "controls" }, controls),
    el("div", { class: "scroll" }, el("table", { class: "heat" }, el("thead", {}, el("tr", {}, headings)), body)),
    note(board.unshown),
    rows.length < board.total && note(`Only the first ${whole(rows.length)} of ${whole(board.total)} problems are listed; the scores cover them all.`),
  );
  return Object.assign(section, { show });
}

function heatLine(board, problem) {
  const cell = (run) => {
    const [correct, open, taken, answer, passed, shade] = run.cells[problem.row] ?? [];
    if (taken === undefined) return el("td", {}, el("button", { class: "h0", tabindex: -1, "aria-label": `${run.name} lacks this problem` }));
    const isScored = problem.gold && taken;
    const count = open ? `${correct}–${correct + open}` : correct;
    const facts = [
      `${run.name}, problem ${problem.id}`,
      isScored && `${count} of ${taken} correct`,
      open && `${open} failed or pending`,
      answer === null ? "no answer selected" : `selected ${answer}${open ? " so far" : ""}`,
    ];
    const title = facts.filter(Boolean).join(" · ");
    const attributes = { class: open ? "open" : `h${shade}`, title, "aria-label": title, tabindex: -1 };
    const text = isScored ? `${count}/${taken}` : (answer ?? "–");
    const click = (event) => openTranscripts({ only_run: run.id, only_problem: problem.id }, event.currentTarget);
    return el("td", {}, el("button", { ...attributes, click }, text, open ? " ?" : passed && " ✓"));
  };
  const name = el("div", {}, el("b", {}, problem.id), el("span", { class: "opening" }, typeset(problem.opening, [0, 0], board.formulas)));
  return el(
    "tr",
    {},
    el("th", { scope: "row", class: "problem" }, name),
    board.graded && el("td", { class: "gold" }, valueNode(problem.gold, board.formulas)),
    board.runs.map(cell),
  );
}
