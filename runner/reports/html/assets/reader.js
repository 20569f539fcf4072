// One transcript. `formulas` is null where text is to be shown as it was written.

const CHECKS = {
  passed: "The model’s own code confirms its answer.",
  failed: "The model’s own code denies its answer.",
  vacuous: "The code would have passed other answers too, so it shows nothing about this one.",
  error: "The code raised an error, or gave no verdict.",
  timeout: "The code ran out of time.",
};

const shellWord = (word) => (/^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);
const command = (...words) => el("code", {}, words.map((word) => shellWord(String(word))).join(" "));
const showCommand = (run, problem, sample) => command("aimo", "show", run.folder, problem, "--sample", sample);

function transcriptView(run, transcript, formulas) {
  const { outcome, answer, unreduced, rule, doubtful, tokens, seconds, cost, check } = transcript;
  const inReasoning = transcript.steps.some((one) => one.kind === "reasoning" && one.name === "graded");
  const facts = [
    ["Answer", !answer ? "none" : unreduced ? `${answer} (from ${unreduced})` : (valueNode(transcript.value, formulas) ?? answer)],
    ["Expected", valueNode(transcript.gold, formulas)],
    ["Read by", rule && rule + (doubtful ? " (doubtful)" : "") + (inReasoning ? ", from the reasoning" : "")],
    ["Check", check && el("span", { title: CHECKS[check] }, check)],
    ["Output tokens", tokens === null ? "unknown" : whole(tokens)],
    ["Time", seconds && duration(seconds)],
    ["Cost", cost === null ? "unknown" : dollars(cost)],
  ].filter(([, value]) => value);
  const isCut = transcript.steps.some((one) => one.kind === "gap" || one.text.some(Number.isInteger));
  const isChecked = transcript.steps.some((one) => one.kind === "check");
  return [
    el(
      "header",
      {},
      el("h3", {}, `${transcript.problem} · sample ${transcript.sample}`),
      el("span", { class: "verdict" }, outcomeGlyph(outcome), OUTCOMES[outcome][0]),
      named(run),
    ),
    el("dl", {}, facts.map(([name, value]) => el("div", {}, el("dt", {}, name), el("dd", {}, value)))),
    isCut && note(["Parts are left out to keep this file small. For all of it: ", showCommand(run, transcript.task, transcript.sample)]),
    transcript.hostsFault && step("error", "Failed for the host’s fault", el("p", {}, `This sample does not count: ${transcript.note}.`)),
    step("question", "Problem", prose(transcript.question, formulas)),
    transcript.steps.map((one) => stepView(one, formulas, transcript)),
    check && !isChecked && step("tool", `Check: ${check}`, note(CHECKS[check])),
    transcript.note && !transcript.hostsFault && step("error", outcome === "skipped" ? "Skipped" : "Error", el("pre", {}, transcript.note)),
  ];
}

function prose(pieces, formulas) {
  const text = el("div", { class: formulas ? "prose" : "prose source" }, excerptNodes(pieces, formulas));
  const why = "Some maths is shown as written: it could not be typeset, or is past this page’s limit on typesetting.";
  return [text, text.querySelector(".tex") && note(why)];
}

const verbatim = (pieces) => el("pre", {}, excerptNodes(pieces, null));
const step = (kind, title, ...body) => el("section", { class: `step ${kind}` }, el("h4", {}, title), body);

// Laid out only once it is opened, since it is often most of a transcript.
function reasoning(pieces, formulas, isOpen, isGraded) {
  const length = sum(pieces.map((piece) => (typeof piece === "number" ? piece : [piece].flat().join("").length)));
  const use = isGraded ? "graded in place of the empty reply" : "not graded";
  const summary = el("summary", {}, `Reasoning · ${counted(length, "character")}, ${use}`);
  const details = el("details", { class: "step reasoning" }, summary);
  const layOut = () => details.children.length === 1 && build(details, {}, prose(pieces, formulas));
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

function stepView({ kind, name, text }, formulas, { steps }) {
  switch (kind) {
    case "reasoning":
      return reasoning(text, formulas, !!name || steps.some((one) => one.kind === "reply" && !one.text.length), !!name);
    case "turn":
      return step("reply", "Model", prose(text, formulas));
    case "call":
      return step("tool call", `Call to ${name}`, verbatim(formulas ? callArguments(text) : text));
    case "output":
      return step("tool output", `Output of ${name}`, verbatim(text));
    case "tool_error":
      return step("error output", `Error from ${name}`, verbatim(text));
    case "check":
      if (!name) return step("tool", "Check: not run", note("The time limit came first."));
      return step("tool", `Check: ${name}`, note(CHECKS[name]), text.length > 0 && verbatim(text));
    case "gap":
      return el("p", { class: "gap" }, `${counted(Number(name), "step")} left out`);
    default:
      return step("reply", "Reply", text.length ? prose(text, formulas) : note("The reply is empty."), note(name));
  }
}
