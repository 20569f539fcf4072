// The charts. Each takes a board and gives a card, or nothing where it has nothing to say.

function leftOut(runs, why) {
  const reasons = new Map();
  for (const run of runs) {
    if (why(run)) reasons.set(why(run), [...(reasons.get(why(run)) ?? []), run.name]);
  }
  const who = (names) => (names.length > 3 ? counted(names.length, "run") : names.join(", "));
  return note([...reasons].map(([reason, names]) => `Not shown: ${who(names)} (${reason}).`).join(" "));
}

const AGAINST = {
  cost: { title: "Cost per sample", format: dollars, unknown: "cost unknown", of: (run) => run.costPerSample },
  tokens: {
    title: "Output tokens per sample",
    format: compact,
    unknown: "tokens unknown",
    of: (run) => (run.tokens?.known === run.replied ? run.tokens.mean : null),
  },
  rate: { title: "Tokens a second", format: compact, unknown: "not measured", of: (run) => run.tokensPerSecond },
  wait: { title: "Time to first token", format: duration, unknown: "not measured", of: (run) => run.firstToken },
  time: { title: "Time for a sample", format: duration, unknown: "not measured", of: (run) => run.seconds?.quantiles[2] ?? null },
};

function tradeChart(board, id, keys, subject) {
  const known = keys.filter((key) => board.runs.some((run) => !unplotted(run, AGAINST[key])));
  if (!known.length || board.runs.length < 2) return null;
  const body = el("div");
  const show = (key) => fill(body, scatter(board, AGAINST[key], key === "rate" ? "right" : "left"));
  show(known[0]);
  const against = known.length > 1 && choice("Against", known.map((key) => [key, AGAINST[key].title]), show);
  const title = `${board.measure} against ${known[0] === "tokens" ? "tokens" : subject}`;
  const standIn = known[0] === "tokens" ? "Costs are unknown, so tokens stand in. " : "";
  return card(id, title, `${standIn}Lines are 95% intervals on ${intervalName(board)}.`, against, body);
}

const intervalName = (board) => (board.measure === "Accuracy" ? "a rerun" : "similar problems");
const interval = (score) => score.bounds ?? score.rerun ?? score.similar;

function unplotted(run, against) {
  if (run.score.value === null) return run.complete ? "no score" : "incomplete";
  return against.of(run) === null && against.unknown;
}

function scatter(board, against, better) {
  const why = (run) => unplotted(run, against);
  const runs = board.runs.filter((run) => !why(run));
  const x = amountAxis(runs.map(against.of), against.format);
  const y = shareAxis(runs.flatMap((run) => interval(run.score)));
  const row = (run) => [run.name, percent(run.score.value), against.format(against.of(run))];
  const marks = (px, py, box) => [
    runs.map((run) => {
      const [at, [low, high]] = [px(against.of(run)), interval(run.score)];
      return segment(`whisker ${colourOf(run.series)}`, at, py(low), at, py(high));
    }),
    runs.map((run) => marker(run.series, px(against.of(run)), py(run.score.value), row(run).join(" · "))),
    pointLabels(runs.map((run) => ({ name: run.name, x: px(against.of(run)), y: py(run.score.value) })), box),
  ];
  return [
    plot({ label: `${board.measure} against ${against.title}`, x, y, xTitle: `${against.title} (${better} is better)` }, marks),
    legend(runs),
    leftOut(board.runs, why),
    numbers(["Run", board.measure, against.title], runs.map(row)),
  ];
}

const CURVES = {
  pass: "The chance that at least one of k samples is correct.",
  maj: "The chance that the most frequent of k answers is correct, with ties split.",
};

function curveChart(board, metric) {
  const runs = board.runs.filter((run) => run.curves);
  if (!runs.length) return null;
  const ks = [...new Set(runs.flatMap((run) => run.curves[metric].map(([k]) => k)))].sort((a, b) => a - b);
  const x = { ticks: ks, format: whole, place: (k) => 0.03 + (0.94 * Math.log(k)) / Math.log(ks.at(-1)) };
  const y = shareAxis(runs.flatMap((run) => Object.values(run.curves).flat().map(([, share]) => share)));
  const marks = (px, py) =>
    runs.map((run) => [
      polyline(run.series, run.curves[metric].map(([k, share]) => [px(k), py(share)])),
      run.curves[metric].map(([k, share]) =>
        marker(run.series, px(k), py(share), `${run.name} · ${metric}@${k} ${percent(share)}`),
      ),
    ]);
  const row = (run) => {
    const shares = new Map(run.curves[metric]);
    return [run.name, ...ks.map((k) => (shares.has(k) ? percent(shares.get(k)) : "–"))];
  };
  const why = (run) => !run.curves && (!run.complete ? "incomplete" : (run.withheld ?? "one sample a problem"));
  return card(
    metric,
    `${metric}@k`,
    CURVES[metric],
    plot({ label: `${metric}@k against k`, x, y, xTitle: "Samples, k" }, marks),
    legend(runs),
    leftOut(board.runs, why),
    numbers(["Run", ...ks.map((k) => `${metric}@${k}`)], runs.map(row)),
  );
}

function budgetChart(board) {
  const runs = board.runs.filter((run) => run.budgets?.length > 1);
  if (!runs.length) return null;
  const caps = [...new Set(runs.flatMap((run) => run.budgets.map(([cap]) => cap)))].sort((a, b) => a - b);
  const place = (cap) => 0.03 + (0.94 * Math.log(cap / caps[0])) / Math.log(caps.at(-1) / caps[0]);
  const x = { ticks: caps.filter((cap) => caps.length < 5 || Number.isInteger(Math.log2(cap))), format: whole, isLog: true, place };
  const y = shareAxis(runs.flatMap((run) => run.budgets.map(([, share]) => share)));
  const marks = (px, py) =>
    runs.map((run) => [
      polyline(run.series, run.budgets.map(([cap, share]) => [px(cap), py(share)])),
      run.budgets.map(([cap, share]) => marker(run.series, px(cap), py(share), `${run.name} · ${percent(share)} at ${whole(cap)} tokens`)),
    ]);
  // A curve that begins at nothing is nothing under any lower cap too.
  const share = ({ budgets }, cap) => new Map(budgets).get(cap) ?? (cap < budgets[0][0] && !budgets[0][1] ? 0 : null);
  const row = (cap) => [whole(cap), ...runs.map((run) => (share(run, cap) === null ? "–" : percent(share(run, cap))))];
  const why = (run) => !runs.includes(run) && (!run.complete ? "incomplete" : (run.withheld ?? "too few token counts"));
  return card(
    "budget",
    "Accuracy against token budget",
    "The accuracy under a lower max_tokens: a sample with a longer reply counts as truncated.",
    plot({ label: "Accuracy against token budget", x, y, xTitle: "Tokens for a reply" }, marks),
    legend(runs),
    leftOut(board.runs, why),
    numbers(["Tokens", ...runs.map((run) => run.name)], caps.map(row)),
  );
}

function outcomeChart(board) {
  const seen = Object.keys(OUTCOMES).filter((name) => board.runs.some((run) => run.outcomes[name]));
  const bar = (run) => {
    const names = seen.filter((name) => run.outcomes[name]);
    const words = (name) => `${whole(run.outcomes[name])} ${OUTCOMES[name][0].toLowerCase()}`;
    const parts = names.map((name) => {
      const part = el("span", { class: `tone ${name}`, title: words(name) });
      part.style.flexGrow = run.outcomes[name];
      if (run.outcomes[name] / run.planned >= 0.06) part.append(OUTCOMES[name][1]);
      return part;
    });
    const caption = el("div", { class: "caption" }, named(run), el("small", {}, names.map(words).join(" · ")));
    return el("li", {}, caption, el("div", { class: "stack", "aria-hidden": "true" }, parts));
  };
  return card(
    "outcomes",
    "Outcomes",
    "What became of every planned sample. A failed request never counts as a wrong answer.",
    el("ul", { class: "bars" }, board.runs.map(bar)),
    el("ul", { class: "legend" }, seen.map((name) => el("li", {}, outcomeGlyph(name), OUTCOMES[name][0]))),
  );
}

const SPREADS = {
  seconds: { title: "Latency", about: "Time in requests for one sample.", format: duration },
  tokens: { title: "Output tokens", about: "For one sample, reasoning included.", format: compact },
};

function spreadChart(board, key) {
  const { title, about, format } = SPREADS[key];
  const runs = board.runs.filter((run) => run[key]);
  if (!runs.length) return null;
  const axis = amountAxis(runs.flatMap((run) => run[key].quantiles), format);
  const at = (value) => `${100 * axis.place(value)}%`;
  const box = (run) => {
    const [p5, p25, median, p75, p95] = run[key].quantiles;
    const partial = run[key].known < run.replied ? ` · known for ${whole(run[key].known)} of ${whole(run.replied)}` : "";
    const marks = [
      axis.ticks.map((tick) => segment("grid", at(tick), 0, at(tick), "100%")),
      segment("whisker", at(p5), "50%", at(p95), "50%"),
      segment("box", at(p25), "50%", at(p75), "50%"),
      segment("median", at(median), 1, at(median), 21),
    ];
    const caption = el("div", { class: "caption" }, named(run), el("small", {}, `median ${format(median)}${partial}`));
    return el("li", {}, caption, svg("svg", { class: `spread ${colourOf(run.series)}`, "aria-hidden": "true" }, marks));
  };
  const anchor = (index) => (index === 0 ? "start" : index === axis.ticks.length - 1 ? "end" : "middle");
  const labels = axis.ticks.map((tick, index) => svg("text", { x: at(tick), y: 14, "text-anchor": anchor(index) }, format(tick)));
  return card(
    key,
    title,
    `${about} Boxes hold the middle half, lines the middle 90%${axis.isLog ? ", on a log scale" : ""}.`,
    el("ul", { class: "bars" }, runs.map(box)),
    svg("svg", { class: "spread", "aria-hidden": "true" }, labels),
    leftOut(board.runs, (run) => !run[key] && "not recorded"),
    numbers(
      ["Run", "5%", "25%", "Median", "75%", "95%", "Mean"],
      runs.map((run) => [run.name, ...[...run[key].quantiles, run[key].mean].map(format)]),
    ),
  );
}
