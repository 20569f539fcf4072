// Which two samples stand side by side. address.js says how a link names them.

const EARLIER = "earlier";
const MAX_SAMPLES = 100_000; // of one problem, to choose from

// Each run with its name and its night, the newest night first.
function placeRuns() {
  const placed = new Map();
  for (const night of DATA.nights.toSorted((a, b) => b.isNight - a.isNight)) {
    for (const entrant of night.boards.flatMap((board) => board.entrants).filter(({ run }) => !placed.has(run))) {
      const run = { ...RUNS.get(entrant.run), ...entrant };
      const date = night.isNight ? night.title : run.created.slice(0, 16).replace("T", " ");
      placed.set(run.id, { ...run, night: night.id, date, when: `${night.isNight ? "Night of" : "Started"} ${date}` });
    }
  }
  return placed;
}

// The runs that repeat this one, itself included, the newest first. A changed setting may be what is looked for.
function repeatsOf(run) {
  const trend = DATA.datasets[run.dataset].trends.find(({ nights }) => nights.some((night) => night.run === run.id));
  const ids = new Set(trend?.nights.map((night) => night.run));
  const repeats = [...PLACED.values()].filter((other) => other.dataset === run.dataset && (other.name === run.name || ids.has(other.id)));
  return repeats.sort((a, b) => Date.parse(b.created) - Date.parse(a.created));
}

const earlierRuns = (run) => repeatsOf(run).filter((other) => Date.parse(other.created) < Date.parse(run.created));
const samplesOf = async (run, problem) => (await SOURCE.list([run], { only_problem: problem }, MAX_SAMPLES)).samples;
const isRight = (one) => one.outcome === "correct";

// A right sample, or else a failing one, where the model's own failure says more than its host's. Failing that, the first.
function contrasting(samples, wantsRight) {
  const failing = samples.filter((one) => !isRight(one));
  return (wantsRight ? samples.find(isRight) : (failing.find((one) => one.outcome !== "failed") ?? failing[0])) ?? samples[0];
}

// The sample that the address names, or the one that it implies. It may be none that the page holds.
async function mainSample(state, listing) {
  const [run, problem] = state.problem ? [state.run, state.problem] : [listing[0]?.run, listing[0]?.problem];
  if (!PLACED.has(run)) return null;
  if (state.problem && state.sample) return { run, problem, sample: Number(state.sample) };
  if (!state.problem && !state.beside && !state.only_problem) return listing[0];
  const own = state.problem ? await samplesOf(PLACED.get(run), problem) : listing.filter((one) => one.run === run && one.problem === problem);
  const pinned = state.beside_sample && PLACED.has(state.beside) ? await samplesOf(PLACED.get(state.beside), problem) : [];
  const wantsRight = pinned.some((one) => String(one.sample) === state.beside_sample && !isRight(one));
  return contrasting(own, wantsRight) ?? { run, problem, sample: 0 };
}

// The other side's run, its samples of the problem and the one to show; or the reason that there is none.
async function otherSide({ beside, beside_sample }, main) {
  const { problem } = main;
  let run = PLACED.get(beside);
  if (!run && beside !== EARLIER) return { missing: `This page has no run ${beside}.` };
  if (!run) {
    const earlier = earlierRuns(PLACED.get(main.run));
    if (!earlier.length) return { missing: "This page has no earlier night of this run. To have them all, open the nights together in aimo view." };
    run = PLACED.get((await SOURCE.list(earlier, { only_problem: problem, outcome: "correct" }, 1)).samples[0]?.run);
    if (!run) return { missing: `This page holds no right sample of ${problem} from ${counted(earlier.length, "earlier night")}.` };
  }
  const samples = (await samplesOf(run, problem)).filter((one) => one.run !== main.run || one.sample !== main.sample);
  const sample = beside_sample ? Number(beside_sample) : contrasting(samples, beside === EARLIER || !isRight(main))?.sample;
  if (sample === undefined) return { missing: `This page holds no other sample of ${problem} from ${run.name}, ${run.date}.` };
  return { run: run.id, problem, sample, samples };
}

function besideOptions(run) {
  const others = [...PLACED.values()].filter((other) => other.dataset === run.dataset);
  const earlier = earlierRuns(run).length ? [[EARLIER, "An earlier right one"]] : [];
  return [["", "Nothing"], ...earlier, ...others.map((other) => [other.id, `${other.name} · ${other.date}`])];
}

// The address for another night, with the same run and problem. A failing sample that is open stays, beside that night's.
function carriedTo(night, state, [main, other]) {
  const ids = new Set(DATA.nights.find((one) => one.id === night).boards.flatMap((board) => board.entrants.map(({ run }) => run)));
  const there = (id) => (ids.has(id) ? id : (PLACED.has(id) && repeatsOf(PLACED.get(id)).find((run) => ids.has(run.id))?.id) || "");
  const kept = { night, only_run: there(state.only_run), cause: "" };
  if (state.find) return kept;
  const run = (state.problem || state.only_problem) && main ? there(main.run) : "";
  if (!run) return { ...kept, ...NO_TRANSCRIPT, ...NO_BESIDE };
  if (run === main.run) return kept;
  const opened = { ...kept, ...NO_BESIDE, run, problem: main.problem, sample: "" };
  if (other && PLACED.get(other.run).night === PLACED.get(main.run).night) return { ...opened, beside: there(other.run) };
  const pinned = state.beside_sample && other && !isRight(other) ? other : main;
  if (isRight(pinned) || pinned.outcome === "ungraded") return opened;
  if (pinned.run === run) return { ...opened, sample: pinned.sample, beside: EARLIER };
  return { ...opened, beside: pinned.run, beside_sample: pinned.sample };
}
