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
  let searched = {};

  // The keys of the samples and problems that hold the phrase, and whether any text was cut from the file.
  async function search(text) {
    const [pattern, keys] = [phrasePattern(text), new Set()];
    let isPartial = false;
    for (const { id } of document.querySelectorAll("[id^=pack-]:not(#pack-index)")) {
      for (const [name, item] of Object.entries((await unpack(id.slice("pack-".length))).items)) {
        const steps = item.steps ?? [item];
        if ([[item.note ?? ""], ...steps.map((step) => step.text)].some((pieces) => holdsPhrase(pieces, pattern))) keys.add(name);
        isPartial ||= isCut({ steps });
      }
    }
    return { keys, isPartial };
  }

  return {
    async list(runs, filters, most) {
      const order = new Map(runs.map((run, at) => [run.id, at]));
      const wanted = { problem: filters.only_problem, outcome: filters.outcome, check: filters.check, cause: filters.cause };
      const tests = Object.entries(wanted).filter(([, value]) => value);
      const matches = (one) =>
        order.has(one.run) && (one.doubtful || !filters.doubtful) && tests.every(([name, value]) => one[name] === value);
      let found = (await contents()).samples.filter(matches);
      if (filters.find && filters.find !== searched.text) searched = { text: filters.find, result: search(filters.find) };
      const { keys, isPartial } = filters.find ? await searched.result : {};
      if (keys) found = found.filter((one) => keys.has(key(one)) || keys.has(one.asked));
      found.sort((a, b) => (keys ? 0 : a.row - b.row) || order.get(a.run) - order.get(b.run) || a.row - b.row || a.sample - b.sample);
      return { samples: found.slice(0, most), count: found.length, isPartial };
    },

    async transcript(run, problem, sample) {
      const { samples, problems } = await contents();
      const one = samples.find((one) => one.run === run.id && one.problem === problem && one.sample === sample);
      if (!one) return null;
      const packs = await Promise.all([problems[one.asked], ...one.packs].map(pack));
      const parts = packs.slice(1).map(({ items }) => items[key(one)]);
      return {
        ...Object.assign({}, one, ...parts),
        steps: parts.flatMap((part) => part.steps),
        question: packs[0].items[one.asked].text,
        formulas: Object.assign({}, ...packs.map(({ formulas }) => formulas)),
      };
    },
  };
}

function servedSource() {
  async function ask(what, values) {
    const response = await fetch(`${what}${location.search}`, { method: "POST", body: JSON.stringify(values) }).catch(() => null);
    if (!response) throw new Error("the viewer does not answer. Start aimo view again, and open the address that it prints.");
    if (!response.ok) throw new Error(await response.text());
    return response.json();
  }

  return {
    async list(runs, filters, most) {
      const ids = runs.map((run) => run.id);
      const found = await ask("samples", { ...filters, runs: ids, most });
      if (filters.find) found.samples.sort((a, b) => ids.indexOf(a.run) - ids.indexOf(b.run));
      return found;
    },
    transcript: (run, problem, sample) => ask("transcript", { run: run.id, problem, sample }),
  };
}

const SOURCE = DATA.served ? servedSource() : fileSource();
