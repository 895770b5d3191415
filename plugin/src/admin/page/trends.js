// The status page's three charts of requests, errors and latency, and the choice of their range.
//
// `state` is the page's state, which main.js defines. The curves are drawn from its `timeline`. The figures above
// them are the live stats of its `rates`, or else a "reading": the stats of the time that the viewer points at.

function quantileLine(name, color) {
  return {
    name,
    color,
    value: (stats) => stats[name].seconds,
    isBound: (stats) => stats[name].relation !== "≈",
    text: (stats) => formatQuantile(stats[name]),
  };
}

/**
 * The charts, keyed by the id of the element that holds each. `lineChart` explains the fields. A line's `name`
 * and optional `text` are for its figure. `caption` and `note` return the texts below and above the chart.
 */
const CHARTS = {
  rate: {
    title: "Requests per second",
    lines: [{ name: "per second", color: "blue", value: (stats) => stats.requestRate }],
    format: formatNumber,
    minAxisMaximum: 1,
    note: (state) => `${formatInteger(state.overview.traffic.in_flight)} in flight`,
    caption: requestsCaption,
  },
  errors: {
    title: "Share of errors",
    lines: [
      { name: "5xx", color: "red", value: (stats) => stats.serverErrorRatio },
      { name: "4xx", color: "amber", value: (stats) => stats.clientErrorRatio },
    ],
    format: formatPercent,
    minAxisMaximum: 0.01,
    note: () => "last 10 seconds",
    caption: errorsCaption,
  },
  latency: {
    title: "Latency",
    lines: [
      { name: "mean", color: "muted", value: (stats) => stats.meanLatency },
      quantileLine("p50", "teal"),
      quantileLine("p90", "blue"),
      quantileLine("p99", "violet"),
    ],
    format: formatDuration,
    minAxisMaximum: 0.001,
    note: () => "last 10 seconds",
    caption: () => "≈ is an estimate, and a dashed line a bound",
  },
};

function requestsCaption(timeline, reading) {
  if (!reading) return `${formatCount(timeline.requestCount, "request")} in the last ${timeline.range.label}`;
  if (reading.events.length > 0) return reading.events.map((event) => event.text).join(" ");
  return reading.point ? formatCount(reading.point.requests, "request") : "Nothing was recorded then.";
}

function errorsCaption(timeline, reading) {
  if (!reading) {
    const count = html("span", { class: timeline.failureCount > 0 && "red" }, `${formatInteger(timeline.failureCount)} failed`);
    return [count, ` in the last ${timeline.range.label}`];
  }
  const worst = reading.point?.failing_routes[0];
  if (!worst) return null;
  const count = reading.point.server_errors;
  return [`${formatInteger(count)} failed, ${worst.server_errors < count ? "most " : ""}on `, routeName(worst, true)];
}

function renderRanges(state) {
  setContent("ranges", RANGES.map((range) =>
    html("button", { type: "button", "data-range": range.name, "aria-pressed": `${range === state.range}` }, range.label),
  ));
  byId("release").hidden = state.heldTime === null;
}

function renderCharts(state) {
  const { timeline } = state;
  const chosenTime = state.hoveredTime ?? state.heldTime;
  const reading = timeline && chosenTime !== null ? timeline.readingAt(chosenTime) : null;
  const stats = reading?.stats ?? state.rates.stats(ALL_ROUTES_KEY);

  for (const [id, chart] of Object.entries(CHARTS)) {
    const figures = chart.lines.map(({ name, color, value, text }) => ({
      name,
      color,
      text: text?.(stats) ?? chart.format(value(stats)),
    }));
    if (id === "rate") {
      figures.push({ name: "sent per second", text: formatBytes(stats.sentBytesRate) });
    }
    const plot = timeline
      ? [lineChart(timeline, chart, reading), html("p", { class: "caption truncate" }, chart.caption(timeline, reading))]
      : placeholder(state.historyError ?? "Loading…");
    setContent(id, keyFigures(figures), plot);
    setContent(`${id}-note`, reading ? `at ${formatTime(reading.from)}` : chart.note(state));
  }
}
