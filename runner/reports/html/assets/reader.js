// One transcript. A `look` has the `formulas`, or null for text as it was written, and the `pattern` of any search.

const CHECKS = {
  passed: "The model’s own code confirms its answer.",
  failed: "The model’s own code denies its answer.",
  vacuous: "The code only restates the answer, or would have passed other answers too, so it shows nothing.",
  error: "The code raised an error, or gave no verdict.",
  timeout: "The code ran out of time.",
};

const shellWord = (word) => (/^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);
const command = (...words) => el("code", {}, words.map((word) => shellWord(String(word))).join(" "));
const showCommand = (run, problem, sample) => command("aimo", "show", run.folder, problem, "--sample", sample);

function transcriptView(run, transcript, formulas, { pattern = null, isPaired = false } = {}) {
  const { outcome, answer, tokens, seconds, cost, check } = transcript;
  const look = { formulas, pattern };
  const facts = [
    ["Answer", answer ? (valueNode(transcript.value, formulas) ?? answer) : "none"],
    ["Expected", valueNode(transcript.gold, formulas)],
    ["Check", check && el("span", { title: CHECKS[check] }, check)],
    ["Output tokens", tokens === null ? "unknown" : whole(tokens)],
    ["Time", seconds && duration(seconds)],
    ["Cost", cost === null ? "unknown" : dollars(cost)],
  ].filter(([, value]) => value);
  const isChecked = transcript.steps.some((one) => one.kind === "check");
  const ending = el("p", { class: "ending" }, transcript.ending);
  const hasError = outcome === "failed" && !transcript.hostsFault;
  if (pattern && !hasError && holdsPhrase([transcript.note], pattern)) markHits(ending, pattern);
  return [
    el(
      "header",
      {},
      el("h3", {}, `${transcript.problem} · sample ${transcript.sample}`),
      el("span", { class: "verdict" }, outcomeGlyph(outcome), OUTCOMES[outcome][0]),
      el("p", { class: "whose" }, named(run), run.when && el("span", { class: "when" }, run.when)),
    ),
    ending,
    el("dl", {}, facts.map(([name, value]) => el("div", {}, el("dt", {}, name), el("dd", {}, value)))),
    isCut(transcript) && note(["Parts are left out to keep this file small. For all of it: ", showCommand(run, transcript.task, transcript.sample)]),
    question(transcript.question, look, isPaired),
    transcript.steps.map((one) => stepView(one, look, transcript)),
    check && !isChecked && step("tool", `Check: ${check}`, note(CHECKS[check])),
    hasError && step("error", "Error", verbatim([transcript.note], look)),
  ];
}

const isCut = ({ steps }) => steps.some((one) => one.kind === "gap" || one.text.some(Number.isInteger));

// The text as `draw(formulas)` shows it, with its hits marked. It is shown as written if typesetting hides them.
function withHits(pieces, { formulas, pattern }, draw) {
  const node = draw(formulas);
  if (!pattern || !holdsPhrase(pieces, pattern) || markHits(node, pattern)) return node;
  const written = draw(null);
  markHits(written, pattern);
  return written;
}

function prose(pieces, look) {
  const text = withHits(pieces, look, (formulas) => el("div", { class: formulas ? "prose" : "prose source" }, excerptNodes(pieces, formulas)));
  const why = "Some maths is shown as written: it could not be typeset, or is past this page’s limit on typesetting.";
  return [text, text.querySelector(".tex") && note(why)];
}

const verbatim = (pieces, look, readable = pieces) => withHits(pieces, look, (formulas) => el("pre", {}, excerptNodes(formulas ? readable : pieces, null)));
const step = (kind, title, ...body) => el("section", { class: `step ${kind}` }, el("h4", {}, title), body);

// Beside another it starts closed, so that the replies are what is compared.
function question(pieces, look, isPaired) {
  if (!isPaired) return step("question", "Problem", prose(pieces, look));
  const details = el("details", { class: "step question" }, el("summary", {}, "Problem"), prose(pieces, look));
  return Object.assign(details, { open: !!details.querySelector(".hit") });
}

// Laid out only once it is opened, since it is often most of a transcript.
function reasoning(pieces, look, isWanted, isGraded) {
  const isOpen = isWanted || (!!look.pattern && holdsPhrase(pieces, look.pattern));
  const length = sum(pieces.map((piece) => (typeof piece === "number" ? piece : [piece].flat().join("").length)));
  const use = isGraded ? "graded in place of the empty reply" : "not graded";
  const summary = el("summary", {}, `Reasoning · ${counted(length, "character")}, ${use}`);
  const details = el("details", { class: "step reasoning" }, summary);
  const layOut = () => details.children.length === 1 && build(details, {}, prose(pieces, look));
  details.addEventListener("toggle", layOut);
  if (isOpen || length < 2000) layOut();
  details.open = isOpen;
  return details;
}

// Arguments are JSON, in which code is one unreadable line.
function callArguments(pieces) {
  try {
    const entries = Object.entries(JSON.parse(pieces.join("")));
    const exact = ([, value]) => typeof value === "string" || Number.isSafeInteger(value);
    if (pieces.length > 1 || pieces[0][0] !== "{" || !entries.every(exact)) return pieces;
    return [entries.map(([name, value]) => (entries.length > 1 ? `${name}: ${value}` : value)).join("\n")];
  } catch {
    return pieces;
  }
}

function stepView({ kind, name, text }, look, { steps }) {
  switch (kind) {
    case "reasoning":
      return reasoning(text, look, !!name || steps.some((one) => one.kind === "reply" && !one.text.length), !!name);
    case "turn":
      return step("reply", "Model", prose(text, look));
    case "call":
      return step("tool call", `Call to ${name}`, verbatim(text, look, callArguments(text)));
    case "output":
      return step("tool output", `Output of ${name}`, verbatim(text, look));
    case "tool_error":
      return step("error output", `Error from ${name}`, verbatim(text, look));
    case "check":
      if (!name) return step("tool", "Check: not run", note("The time limit came first."));
      return step("tool", `Check: ${name}`, note(CHECKS[name]), text.length > 0 && verbatim(text, look));
    case "gap":
      return el("p", { class: "gap" }, `${counted(Number(name), "step")} left out`);
    default:
      return step("reply", "Reply", text.length ? prose(text, look) : note("The reply is empty."), note(name));
  }
}
