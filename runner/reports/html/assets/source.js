// Where transcripts come from: compressed packs in this file, or `aimo view`.

const DATA = JSON.parse(document.getElementById("data").textContent);
const KEPT_PACKS = 6;

async function unpack(name) {
  const bytes = Uint8Array.from(atob(document.getElementById(`pack-${name}`).textContent), (sign) => sign.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"))).json();
}

function fileSource() {
  const recent = new Map();
  let index;

  function pack(name) {
    if (!recent.has(name)) recent.set(name, unpack(name));
    if (recent.size > KEPT_PACKS) recent.delete(recent.keys().next().value);
    return recent.get(name);
  }

  const contents = () => (index ??= unpack("index"));
  const key = (one) => `${one.run}/${one.row}/${one.sample}`;
  const words = (steps) => steps.map((step) => [step.text].flat(2).filter((piece) => typeof piece === "string").join(""));

  async function holding(samples, text) {
    const found = new Set();
    for (const name of new Set(samples.flatMap((one) => one.packs))) {
      const { items } = await unpack(name);
      const has = (one) => words(items[key(one)]?.steps ?? []).some((said) => said.toLowerCase().includes(text));
      samples.filter((one) => one.packs.includes(name) && has(one)).forEach((one) => found.add(one));
    }
    return samples.filter((one) => found.has(one));
  }

  return {
    async list(runs, filters, most) {
      const order = new Map(runs.map((run, at) => [run.id, at]));
      const wanted = { problem: filters.only_problem, outcome: filters.outcome, check: filters.check, cause: filters.cause };
      const tests = Object.entries(wanted).filter(([, value]) => value);
      const matches = (one) =>
        order.has(one.run) && (one.doubtful || !filters.doubtful) && tests.every(([name, value]) => one[name] === value);
      let found = (await contents()).samples.filter(matches);
      if (filters.find) found = await holding(found, filters.find.toLowerCase());
      found.sort((a, b) => a.row - b.row || order.get(a.run) - order.get(b.run) || a.sample - b.sample);
      return { samples: found.slice(0, most), count: found.length };
    },

    async transcript(run, problem, sample) {
      const { samples, problems } = await contents();
      const one = samples.find((one) => one.run === run.id && one.problem === problem && one.sample === sample);
      if (!one) return null;
      const asked = `${run.dataset}/${one.row}`;
      const packs = await Promise.all([problems[asked], ...one.packs].map(pack));
      const parts = packs.slice(1).map(({ items }) => items[key(one)]);
      return {
        ...Object.assign({}, one, ...parts),
        steps: parts.flatMap((part) => part.steps),
        question: packs[0].items[asked].text,
        formulas: Object.assign({}, ...packs.map(({ formulas }) => formulas)),
      };
    },
  };
}

function servedSource() {
  async function ask(what, values) {
    const response = await fetch(`${what}${location.search}`, { method: "POST", body: JSON.stringify(values) });
    if (!response.ok) throw new Error(await response.text());
    return response.json();
  }

  return {
    list: (runs, filters, most) => ask("samples", { ...filters, runs: runs.map((run) => run.id), most }),
    transcript: (run, problem, sample) => ask("transcript", { run: run.id, problem, sample }),
  };
}

const SOURCE = DATA.served ? servedSource() : fileSource();
