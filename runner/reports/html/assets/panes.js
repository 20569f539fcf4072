// The open transcript, any other beside it, and the controls that choose the other and step through hits.

function transcriptPanes() {
  const pane = (kind, label) => el("article", { class: kind, tabindex: 0, "aria-label": label });
  const [first, second] = [pane("reader", "Transcript"), pane("reader beside", "The transcript beside it")];
  const runMenu = choice("Beside", [], (beside) => go({ ...place(), beside, beside_sample: "" }));
  const sampleMenu = choice("Its sample", [], (beside_sample) => go({ ...place(), beside_sample }));
  const nextHit = el("button", { hidden: "", click: () => showHit(hit + 1) });
  const up = el("button", { class: "up", click: () => jump("transcripts") }, "↑ Samples");
  const sides = el("div", { class: "sides" });
  const pair = el("div", { class: "pair" }, first);
  const node = el("div", { class: "panes" }, el("div", { class: "bar" }, up, runMenu, sampleMenu, nextHit), sides, pair);
  let [opened, hit] = [[], 0];
  const place = () => ({ run: opened[0].run, problem: opened[0].problem, sample: opened[0].sample });

  const read = async (side) => (side?.run && (await SOURCE.transcript(PLACED.get(side.run), side.problem, side.sample))) || null;

  function draw(pane, side, found, state) {
    const drawn = JSON.stringify([side?.run, side?.problem, side?.sample, side?.missing, found?.outcome, state.raw, state.find, !state.beside]);
    if (pane.drawn === drawn) return false;
    const run = PLACED.get(side?.run);
    const none = [...PLACED.values()].every(isWhole) ? "No sample matches." : "No sample in this file matches. aimo view has them all.";
    const missing = run ? ["This page does not hold that sample. Try ", showCommand(run, side.problem, side.sample)] : (side?.missing ?? none);
    const options = { pattern: phrasePattern(state.find), isPaired: !!state.beside };
    fill(pane, found ? transcriptView(run, found, state.raw ? null : found.formulas, options) : note(missing));
    Object.assign(pane, { drawn, scrollTop: 0 });
    return true;
  }

  function showHit(number, { movesPage = true } = {}) {
    const hits = first.querySelectorAll(".hit.first");
    nextHit.hidden = !hits.length;
    if (!hits.length) return;
    hit = number % hits.length;
    fill(nextHit, `Hit ${hit + 1} of ${hits.length} ›`);
    hits.forEach((mark, at) => mark.classList.toggle("current", at === hit));
    hits[hit].closest("details")?.setAttribute("open", "");
    const below = hits[hit].getBoundingClientRect().top - first.getBoundingClientRect().top;
    if (below < 0 || below > first.clientHeight * 0.7) first.scrollTop += below - first.clientHeight / 2;
    if (movesPage) hits[hit].scrollIntoView({ block: "nearest", inline: "nearest" });
  }

  function showMenus(state, main, other) {
    setOptions(runMenu, main ? besideOptions(PLACED.get(main.run)) : [], state.beside);
    const label = ({ sample, outcome, answer }) => present([`#${sample}`, OUTCOMES[outcome][0], answer]).join(" · ");
    setOptions(sampleMenu, other?.samples?.map((one) => [one.sample, label(one)]) ?? [], other?.sample);
    const jumpTo = ({ run, outcome }, at) =>
      el("button", { click: () => pair.children[at].scrollIntoView() }, outcomeGlyph(outcome), el("span", {}, PLACED.get(run).name, el("small", {}, PLACED.get(run).date)));
    fill(sides, opened[1] && opened.map(jumpTo));
  }

  async function show(state, main, isLatest) {
    const found = await read(main);
    const other = found && state.beside ? await otherSide(state, found) : null;
    const foundOther = await read(other);
    if (!isLatest()) return;
    opened = [found, foundOther];
    if (!other) second.remove();
    else if (!second.isConnected) pair.append(second);
    showMenus(state, found, other);
    if (other) draw(second, other, foundOther, state);
    const stranger = state.run && !PLACED.has(state.run) && { missing: `This page has no run ${state.run}.` };
    if (draw(first, main ?? (stranger || null), found, state)) showHit(0, { movesPage: false });
  }

  function fail(error) {
    opened = [];
    second.remove();
    showMenus({}, null, null);
    nextHit.hidden = true;
    first.drawn = null;
    fill(first, note(`The transcripts cannot be read: ${error.message}`));
  }

  return { node, first, show, fail, showHit, opened: () => opened };
}

function setOptions(menu, options, value) {
  menu.hidden = !options.length;
  if (menu.listed !== JSON.stringify(options)) fill(menu.control, options.map(([value, text]) => el("option", { value }, text)));
  menu.listed = JSON.stringify(options);
  menu.control.value = value;
}
