// Each series over the nights. A point leads to its night.

function timeAxis(times) {
  const [first, last] = [Math.min(...times), Math.max(...times)];
  const parts = last - first > 36 * 3600e3 ? {} : { hour: "2-digit", minute: "2-digit" };
  const dates = new Intl.DateTimeFormat("en-GB", { day: "numeric", month: "short", timeZone: "UTC", ...parts });
  const ticks = [...new Map(times.toSorted((a, b) => a - b).map((time) => [dates.format(time), time])).values()];
  const place = (time) => (last > first ? 0.04 + (0.92 * (time - first)) / (last - first) : 0.5);
  return { ticks, place, format: (time) => dates.format(time) };
}

function trendPoint({ created, score, verdict, night, elsewhere, pruned }) {
  const result = score.bounds ? `${span(score.bounds)} (incomplete)` : percent(score.value);
  const when = created.slice(0, 16).replace("T", " ");
  const href = night ? `#${query({ night })}` : elsewhere && `report?${query({ run: elsewhere })}`;
  const remark = present([verdict, pruned && "replies pruned"]).join(", ");
  const regressed = verdict === "regression";
  return { night, href, remark, regressed, pruned, when, result, time: Date.parse(created), value: score.value, range: interval(score) };
}

function openNight({ night, href }) {
  if (night) chooseNight(night);
  else if (href) location.assign(href);
}

function trendChart(board) {
  if (!board.trends.length) return null;
  const trends = board.trends.slice(0, MAX_DRAWN_RUNS).map((trend) => ({ ...trend, nights: trend.nights.map(trendPoint) }));
  const nights = trends.flatMap((one) => one.nights);
  const x = timeAxis(nights.map((night) => night.time));
  const y = shareAxis(nights.flatMap((night) => night.range));
  const chosen = nights.filter((night) => night.night === board.night).map((night) => night.time);
  const line = (px, py, { name, series, nights }, order) => {
    // Nudged apart, so that the intervals of one night do not hide each other.
    const at = (night) => px(night.time) + (order - (trends.length - 1) / 2) * Math.min(4, 16 / trends.length);
    const finished = nights.filter((night) => night.value !== null);
    const kind = (night) => `${night.value === null ? "unfinished" : "whisker"} ${colourOf(series)}`;
    const point = (night) =>
      svg(
        "g",
        { class: night.href ? "night" : "night gone", click: () => openNight(night) },
        svg("circle", { class: night.regressed ? "regressed" : "reach", cx: at(night), cy: py(night.value), r: 10 }),
        marker(series, at(night), py(night.value), present([name, night.when, night.result, night.remark]).join(" · ")),
      );
    return [
      nights.map((night) => segment(kind(night), at(night), py(night.range[0]), at(night), py(night.range[1]))),
      polyline(series, finished.map((night) => [at(night), py(night.value)])),
      finished.map(point),
    ];
  };
  const band = (px, { top, bottom }) => {
    const [from, to] = [px(Math.min(...chosen)) - 16, px(Math.max(...chosen)) + 16];
    return svg("rect", { class: "chosen", x: from, y: top - 6, width: to - from, height: bottom - top + 12, rx: 6 });
  };
  const marks = (px, py, box) => [chosen.length > 0 && band(px, box), trends.map((trend, order) => line(px, py, trend, order))];
  const about = [
    "A series is one name with one setup. Upright lines are 95% intervals. Choose a point to see its night.",
    nights.some((night) => night.regressed) && "A ring marks a regression.",
    nights.some((night) => night.pruned) && "A pruned night has only its score.",
    nights.some((night) => night.value === null) && "Dashed lines are the bounds of incomplete runs.",
  ];
  const hasRemarks = nights.some((night) => night.remark);
  // The dates are links, since a point cannot be reached by keyboard.
  const row = (name, { href, when, result, remark }) => [name, href ? el("a", { href }, when) : when, result, ...(hasRemarks ? [remark || "–"] : [])];
  return card(
    "trend",
    "Trend",
    present(about).join(" "),
    plot({ label: "Scores over time", x, y, xTitle: "Started (UTC)", height: 300 }, marks),
    legend(trends),
    trends.length < board.trends.length && note(`The first ${trends.length} of ${whole(board.trends.length)} series are drawn.`),
    numbers(
      ["Run", "Started (UTC)", "Score", ...(hasRemarks ? ["Verdict"] : [])],
      trends.flatMap(({ name, nights }) => nights.map((night) => row(name, night))),
    ),
  );
}
