// The charts. Each takes a board and gives a card, or nothing where it has nothing to say.

function leftOut(runs, why) {
  const reasons = new Map();
  for (const run of runs) {
    if (why(run)) reasons.set(why(run), [...(reasons.get(why(run)) ?? []), run.name]);
  }
  const who = (names) => (names.length > 3 ? counted(names.length, "run") : names.join(", "));
  return note([...reasons].map(([reason, names]) => `Not shown: ${who(names)} (${reason}).`).join(" "));
}

const EXPENSES = {
  cost: { title: "Cost per sample", format: dollars, unknown: "cost unknown", of: (run) => run.costPerSample },
  tokens: {
    title: "Output tokens per sample",
    format: compact,
    unknown: "tokens unknown",
    of: (run) => (run.tokens?.known === run.replied ? run.tokens.mean : null),
  },
};

function costChart(board) {
  const known = Object.keys(EXPENSES).filter((key) =>
    board.runs.some((run) => run.score.value !== null && EXPENSES[key].of(run) !== null),
  );
  if (!known.length) return null;
  const body = el("div");
  const show = (key) => fill(body, scatter(board, EXPENSES[key]));
  show(known[0]);
  const about = known[0] === "cost" ? "Up and left is better." : "Costs are unknown, so tokens stand in.";
  const against = known.length > 1 && choice("Against", known.map((key) => [key, EXPENSES[key].title]), show);
  const title = `${board.measure} against ${known[0]}`;
  return card("cost", title, `${about} Lines are 95% intervals on similar problems.`, against, body);
}

function scatter(board, expense) {
  const why = (run) => (!run.complete ? "incomplete" : expense.of(run) === null ? expense.unknown : null);
  const runs = board.runs.filter((run) => !why(run));
  const x = amountAxis(runs.map(expense.of), expense.format);
  const y = shareAxis(runs.flatMap((run) => run.score.similar));
  const row = (run) => [run.name, percent(run.score.value), expense.format(expense.of(run))];
  const marks = (px, py, box) => [
    runs.map((run) => {
      const at = px(expense.of(run));
      return segment(`whisker ${colourOf(run.series)}`, at, py(run.score.similar[0]), at, py(run.score.similar[1]));
    }),
    runs.map((run) => marker(run.series, px(expense.of(run)), py(run.score.value), row(run).join(" · "))),
    pointLabels(runs.map((run) => ({ name: run.name, x: px(expense.of(run)), y: py(run.score.value) })), box),
  ];
  return [
    plot({ label: `${board.measure} against ${expense.title}`, x, y, xTitle: expense.title }, marks),
    legend(runs),
    leftOut(board.runs, why),
    numbers(["Run", board.measure, expense.title], runs.map(row)),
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

const outcomeGlyph = (name) => el("span", { class: `glyph tone ${name}`, "aria-hidden": "true" }, OUTCOMES[name][1]);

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

function timeAxis(times) {
  const [first, last] = [Math.min(...times), Math.max(...times)];
  const parts = last - first > 36 * 3600e3 ? {} : { hour: "2-digit", minute: "2-digit" };
  const dates = new Intl.DateTimeFormat("en-GB", { day: "numeric", month: "short", timeZone: "UTC", ...parts });
  const ticks = [...new Map(times.toSorted((a, b) => a - b).map((time) => [dates.format(time), time])).values()];
  const place = (time) => (last > first ? 0.04 + (0.92 * (time - first)) / (last - first) : 0.5);
  return { ticks, place, format: (time) => dates.format(time) };
}

function trendChart(board) {
  if (!board.trends.length) return null;
  const trends = board.trends.map(({ name, latest, nights }) => ({
    name,
    series: board.runs.find((run) => run.name === latest).series,
    nights: nights.map(({ created, score }) => ({
      time: Date.parse(created),
      value: score.value,
      range: score.bounds ?? score.rerun ?? score.similar,
      when: created.slice(0, 16).replace("T", " "),
      result: score.bounds ? `${span(score.bounds)} (incomplete)` : percent(score.value),
    })),
  }));
  const nights = trends.flatMap((one) => one.nights);
  const x = timeAxis(nights.map((night) => night.time));
  const y = shareAxis(nights.flatMap((night) => night.range));
  const marks = (px, py) =>
    trends.map(({ name, series, nights }, order) => {
      // Nudged apart, so that the intervals of one night do not hide each other.
      const at = (night) => px(night.time) + (order - (trends.length - 1) / 2) * Math.min(4, 16 / trends.length);
      const finished = nights.filter((night) => night.value !== null);
      const kind = (night) => `${night.value === null ? "unfinished" : "whisker"} ${colourOf(series)}`;
      return [
        nights.map((night) => segment(kind(night), at(night), py(night.range[0]), at(night), py(night.range[1]))),
        polyline(series, finished.map((night) => [at(night), py(night.value)])),
        finished.map((night) => marker(series, at(night), py(night.value), `${name} · ${night.when} · ${night.result}`)),
      ];
    });
  const question = board.measure === "Accuracy" ? "a rerun" : "similar problems";
  const dashes = nights.some((night) => night.value === null) ? " Dashed ones are the bounds of incomplete runs." : "";
  return card(
    "trend",
    "Trend",
    `${board.measure} of each run with the same name. Upright lines are 95% intervals on ${question}.${dashes}`,
    plot({ label: `${board.measure} over time`, x, y, xTitle: "Started (UTC)", height: 300 }, marks),
    legend(trends),
    numbers(
      ["Run", "Started (UTC)", board.measure],
      trends.flatMap(({ name, nights }) => nights.map((night) => [name, night.when, night.result])),
    ),
  );
}
