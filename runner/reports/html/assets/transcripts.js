// The list of transcripts, its filters, and the one being read.

const STEP_LINES = document.getElementById("steps").textContent;

function stored(key) {
  const found = [];
  const opening = `\n${key} `;
  for (let at = STEP_LINES.indexOf(opening); at >= 0; at = STEP_LINES.indexOf(opening, at + 1)) {
    found.push(JSON.parse(STEP_LINES.slice(at + opening.length, STEP_LINES.indexOf("\n", at + 1))));
  }
  return found;
}

function transcriptBrowser(board) {
  const all = board.runs
    .flatMap((run) => run.transcripts.map((transcript) => ({ ...transcript, run })))
    .sort((a, b) => a.row - b.row);
  const state = { run: "", outcome: "", doubtful: false, problem: null, source: false };
  const list = el("div", { class: "list", role: "group", "aria-label": "Transcripts" });
  const reader = el("article", { class: "reader", tabindex: 0, "aria-label": "Transcript" });
  const status = el("p", { class: "note", role: "status" });
  const chip = el("button", { class: "chip", hidden: "", click: () => filter({ problem: null }) });
  let current = null;

  function read(transcript, button) {
    for (const other of list.querySelectorAll("[aria-current]")) build(other, { tabindex: -1 }, []).removeAttribute("aria-current");
    build(button, { tabindex: 0, "aria-current": "true" }, []);
    current = transcript;
    fill(reader, transcriptView(board, transcript, !state.source));
    reader.scrollTop = 0;
  }

  function filter(changes) {
    Object.assign(state, changes);
    const found = all.filter((transcript) => matches(transcript, state));
    fill(list, found.map((transcript) => listItem(transcript, read)));
    fill(status, keptSummary(board, state, found.length));
    chip.hidden = !state.problem;
    fill(chip, state.problem && `Problem ${state.problem.id} ✕`);
    current = null;
    fill(reader, note("No transcript in this report matches."));
    list.firstChild?.click();
  }

  const total = (count) => whole(sum(board.runs.map(count)));
  const outcomes = Object.keys(OUTCOMES).filter((name) => board.runs.some((run) => run.outcomes[name]));
  const runChoice = choice("Run", [["", "All"], ...board.runs.map((run) => [run.index, run.name])], (run) => filter({ run }));
  const outcomeChoice = choice(
    "Outcome",
    [["", "All"], ...outcomes.map((name) => [name, `${OUTCOMES[name][0]} (${total((run) => run.outcomes[name] ?? 0)})`])],
    (outcome) => filter({ outcome }),
  );
  const doubtful = checkbox(`Doubtful extraction (${total((run) => run.doubtful)})`, (on) => filter({ doubtful: on }));
  const source = checkbox("As written", (on) => {
    state.source = on;
    if (current) fill(reader, transcriptView(board, current, !on));
  });
  arrowKeys(list, 1, (button) => button.click());
  filter({});

  const section = card(
    "transcripts",
    "Transcripts",
    keptExplanation(board, all.length),
    el("div", { class: "controls" }, board.runs.length > 1 && runChoice, outcomeChoice, doubtful, source, chip),
    status,
    el("div", { class: "browser" }, list, reader),
  );
  section.open = (run, problem) => {
    runChoice.control.value = run.index;
    outcomeChoice.control.value = "";
    doubtful.control.checked = false;
    filter({ run: String(run.index), outcome: "", doubtful: false, problem });
    (list.firstChild ?? chip).focus({ preventScroll: true });
    section.scrollIntoView();
  };
  return section;
}

function checkbox(label, change) {
  const box = el("input", { type: "checkbox", change: () => change(box.checked) });
  return el("label", { class: "choice" }, box, label);
}

function matches(transcript, { run, outcome, doubtful, problem }) {
  return (
    (run === "" || transcript.run.index === Number(run)) &&
    (outcome === "" || transcript.outcome === outcome) &&
    (!doubtful || transcript.doubtful) &&
    (!problem || transcript.row === problem.row)
  );
}

function keptExplanation(board, kept) {
  const missing = (name) =>
    sum(board.runs.map((run) => (run.outcomes[name] ?? 0) - run.transcripts.filter((one) => one.outcome === name).length));
  const names = Object.keys(OUTCOMES).filter((name) => name !== "pending" && name !== "skipped" && missing(name));
  if (!names.length) return `Every finished or failed sample is here: ${whole(kept)} in all.`;
  const counts = names.map((name) => `${whole(missing(name))} ${OUTCOMES[name][0].toLowerCase()}`);
  return (
    `This page keeps ${counted(kept, "transcript")}, spread over problems and outcomes, with doubtful and failing ones first. ` +
    `Left out: ${counts.join(", ")}. Each run’s journal.jsonl has them all.`
  );
}

function keptSummary(board, { run, outcome, doubtful, problem }, shown) {
  const runs = run === "" ? board.runs : [board.runs[Number(run)]];
  const count = (one) => (outcome ? (one.outcomes[outcome] ?? 0) : doubtful ? one.doubtful : one.planned);
  if (problem || (outcome && doubtful)) return `Showing ${counted(shown, "transcript")}.`;
  return `Showing ${whole(shown)} of ${counted(sum(runs.map(count)), "sample")}.`;
}

function listItem(transcript, read) {
  const { run, outcome, problem, sample, answer, doubtful } = transcript;
  const button = el(
    "button",
    { tabindex: -1, click: () => read(transcript, button) },
    outcomeGlyph(outcome),
    el("span", { class: "what" }, el("b", {}, problem), ` #${sample}`, el("small", {}, run.name)),
    el("span", { class: "result" }, answer ?? "–", el("small", {}, OUTCOMES[outcome][0], doubtful && ", doubtful")),
  );
  return button;
}

function transcriptView(board, transcript, isTypeset) {
  const { run, outcome, answer, unreduced, rule, doubtful, tokens, seconds, cost } = transcript;
  const facts = [
    ["Answer", answer === null ? "none" : unreduced ? `${answer} (from ${unreduced})` : answer],
    ["Expected", transcript.gold],
    ["Read by", rule && rule + (doubtful ? " (doubtful)" : "")],
    ["Check", transcript.check],
    ["Output tokens", tokens === null ? "unknown" : whole(tokens)],
    ["Time", seconds && duration(seconds)],
    ["Cost", cost === null ? "unknown" : dollars(cost)],
  ].filter(([, value]) => value);
  const [problem] = stored(`p${board.index}.${transcript.row}`);
  return [
    el(
      "header",
      {},
      el("h3", {}, `${transcript.problem} · sample ${transcript.sample}`),
      el("span", { class: "verdict" }, outcomeGlyph(outcome), OUTCOMES[outcome][0]),
      named(run),
    ),
    el("dl", {}, facts.map(([name, value]) => el("div", {}, el("dt", {}, name), el("dd", {}, value)))),
    step("question", "Problem", prose(problem, isTypeset)),
    stored(`t${transcript.number}`).map((one) => stepView(one, isTypeset)),
    transcript.note && step("error", "Error", el("pre", {}, transcript.note)),
  ];
}

function prose(pieces, isTypeset) {
  const text = el("div", { class: isTypeset ? "prose" : "prose source" }, excerptNodes(pieces, isTypeset));
  const why = "Some maths is shown as written: it could not be typeset, or is past this page’s limit on typesetting.";
  return [text, text.querySelector(".tex") && note(why)];
}

const verbatim = (pieces) => el("pre", {}, excerptNodes(pieces, false));
const step = (kind, title, ...body) => el("section", { class: `step ${kind}` }, el("h4", {}, title), body);

function reasoning(pieces, isOpen = false) {
  if (!pieces.length) return null;
  const length = sum(pieces.map((piece) => (typeof piece === "number" ? piece : piece.length)));
  const summary = el("summary", {}, `Reasoning · ${counted(length, "character")}, never graded`);
  return el("details", { class: "step reasoning", open: isOpen && "" }, summary, el("div", { class: "prose" }, excerptNodes(pieces, false)));
}

// Arguments are JSON, in which code is one unreadable line.
function callArguments(pieces, isTypeset) {
  try {
    const entries = Object.entries(JSON.parse(pieces.join("")));
    const exact = ([, value]) => typeof value === "string" || Number.isSafeInteger(value);
    if (!isTypeset || pieces.length > 1 || pieces[0][0] !== "{" || !entries.every(exact)) return pieces;
    return [entries.map(([name, value]) => (entries.length > 1 ? `${name}: ${value}` : value)).join("\n")];
  } catch {
    return pieces;
  }
}

function stepView(one, isTypeset) {
  switch (one.kind) {
    case "reasoning":
      return reasoning(one.text);
    case "turn":
      return step("reply", "Model", prose(one.text, isTypeset));
    case "call":
      return step("tool", `Call to ${one.name}`, verbatim(callArguments(one.text, isTypeset)));
    case "tool":
      return step("tool", `Output of ${one.name}`, verbatim(one.text));
    case "tool_error":
      return step("error", `Error from ${one.name}`, verbatim(one.text));
    case "check":
      return step("tool", `Check: ${one.status}`, one.output.length ? verbatim(one.output) : note("It printed nothing."));
    case "gap":
      return el("p", { class: "gap" }, `${counted(one.steps, "step")} left out`);
    default: {
      const text = one.text.length ? prose(one.text, isTypeset) : note("The reply is empty.");
      const reply = step("reply", "Reply", text, note(one.detail));
      return one.text.length ? [reasoning(one.reasoning), reply] : [reply, reasoning(one.reasoning, true)];
    }
  }
}
