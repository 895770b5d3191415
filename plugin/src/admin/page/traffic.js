// The status page's cards about traffic: the three charts, and the tables of routes and upstreams.
//
// `state` is the page's state, which main.js defines. Its `rates` is the RateTracker of rates.js, whose
// stats() method gives the numbers that are shown here. Its `overview` is the latest response from
// /api/v1/overview.

/** The charts, keyed by the id of the element that holds each. `lineChart` explains the fields. */
const CHARTS = {
  rate: {
    title: "Requests per second",
    lines: [{ field: "requestRate", name: "per second", color: "blue" }],
    format: formatNumber,
    minAxisMaximum: 1,
  },
  errors: {
    title: "Share of errors",
    lines: [
      { field: "serverErrorRatio", name: "5xx", color: "red" },
      { field: "clientErrorRatio", name: "4xx", color: "amber" },
    ],
    format: formatPercent,
    minAxisMaximum: 0.01,
  },
  latency: {
    title: "Latency",
    lines: [
      { field: "p50", name: "p50", color: "teal" },
      { field: "p90", name: "p90", color: "blue" },
      { field: "p99", name: "p99", color: "violet" },
    ],
    format: formatDuration,
    minAxisMaximum: 0.01,
  },
};

/** An error ratio is shown in `color` once it reaches `threshold`. */
const CLIENT_ERROR_WARNING = { threshold: 0.05, color: "amber" };
const SERVER_ERROR_WARNING = { threshold: 0.01, color: "red" };

/** Columns of the class "optional" are hidden on narrow screens. */
const ROUTE_COLUMNS = [
  { title: "Route" },
  { title: "Trend", className: "graphic optional" },
  { title: "Req/s" },
  { title: "4xx", className: "optional" },
  { title: "5xx" },
  { title: "p50", className: "optional" },
  { title: "p99" },
  { title: "Sent/s", className: "optional" },
  { title: "Total", className: "optional" },
];

const UPSTREAM_COLUMNS = [{ title: "Upstream" }, { title: "Req/s" }, { title: "Errors" }, { title: "p99" }];

/**
 * Draws all the traffic cards. With `builtin off` the overview has no traffic, and a notice is shown instead.
 */
function renderTraffic(state) {
  const hasTraffic = Boolean(state.overview.traffic);
  byId("charts").hidden = !hasTraffic;
  byId("tables").hidden = !hasTraffic;
  byId("no-traffic").hidden = hasTraffic;
  if (hasTraffic) {
    renderCharts(state);
    renderRoutes(state);
    renderUpstreams(state);
  }
}

/** Draws the charts. The figures above them are the newest values, or the values under the mouse pointer. */
function renderCharts(state) {
  const { routes, in_flight: inFlight } = state.overview.traffic;
  const timeline = new Timeline(state.rates.history, state.pointerX);
  const { selected } = timeline;

  const totalRequests = sum(routes.map((route) => route.requests));
  const totalFailures = sum(routes.map((route) => route.server_errors));
  const notes = {
    rate: `${formatInteger(inFlight)} in flight · ${formatNumber(totalRequests)} in all`,
    errors: `${formatNumber(totalFailures)} failed in all`,
    latency: `mean ${formatDuration(selected.meanLatency)}`,
  };

  for (const [id, chart] of Object.entries(CHARTS)) {
    const figures = chart.lines.map(({ field, name, color }) => ({ name, color, text: chart.format(selected[field]) }));
    if (id === "rate") {
      figures.push({ name: "sent per second", text: formatBytes(selected.sentBytesRate) });
    }
    setContent(id, keyFigures(figures), lineChart(timeline, chart));
    setContent(`${id}-note`, timeline.isHovered ? `at ${formatTimeOfDay(selected.time)}` : notes[id]);
  }
}

/**
 * Creates the cell for an error ratio. It is muted if there are no errors, and coloured if there are many.
 */
function errorRatioCell(ratio, warning, className = "") {
  let color = "muted";
  if (ratio >= warning.threshold) {
    color = warning.color;
  } else if (ratio > 0) {
    color = "";
  }
  return tableCell(formatPercent(ratio), `${color} ${className}`);
}

function renderRoutes(state) {
  const { rates, expandedTables } = state;
  const { routes } = state.overview.traffic;
  if (routes.length === 0) {
    setContent("routes", placeholder("No request has ended yet."));
    return;
  }

  // Routes are sorted by the sum of the recent rates in their sparkline and not by their latest rate, so that
  // rows do not jump about.
  const busiestFirst = routes.map((route) => ({ ...route, recentLoad: sum(rates.sparkline(routeKey(route))) }));
  busiestFirst.sort((a, b) => b.recentLoad - a.recentLoad || b.requests - a.requests);

  const hasSeveralHosts = routes.some((route) => route.host !== routes[0].host);
  setContent("routes", collapsibleTable({
    id: "routes",
    expandedTables,
    columns: ROUTE_COLUMNS,
    items: busiestFirst,
    renderItem: (route) => routeRow(route, rates, { showHost: hasSeveralHosts }),
  }));
}

function routeRow(route, rates, { showHost }) {
  const key = routeKey(route);
  const stats = rates.stats(key);
  const name = route.route || html("i", {}, "no route");
  return html("tr", {},
    rowHeader(`${route.host} ${route.route}`, name, showHost && mutedText(route.host)),
    tableCell(sparkline(rates.sparkline(key)), "graphic optional"),
    tableCell(formatNumber(stats.requestRate)),
    errorRatioCell(stats.clientErrorRatio, CLIENT_ERROR_WARNING, "optional"),
    errorRatioCell(stats.serverErrorRatio, SERVER_ERROR_WARNING),
    tableCell(formatDuration(stats.p50), "optional"),
    tableCell(formatDuration(stats.p99)),
    tableCell(formatBytes(stats.sentBytesRate), "optional"),
    tableCell(formatNumber(route.requests), "muted optional"),
  );
}

function renderUpstreams(state) {
  const { rates, expandedTables } = state;
  const { upstreams } = state.overview.traffic;
  if (upstreams.length === 0) {
    setContent("upstreams", placeholder("There are none."));
    return;
  }
  setContent("upstreams", collapsibleTable({
    id: "upstreams",
    expandedTables,
    columns: UPSTREAM_COLUMNS,
    items: upstreams.toSorted((a, b) => b.requests - a.requests),
    renderItem: (upstream) => [
      upstreamRow(upstream, rates),
      upstream.servers.map((server) => serverRow(upstream, server, rates)),
    ],
  }));
}

function upstreamRow(upstream, rates) {
  const stats = rates.stats(upstreamKey(upstream));
  return html("tr", { class: "upstream" },
    rowHeader(upstream.upstream, upstream.upstream),
    tableCell(formatNumber(stats.requestRate)),
    errorRatioCell(stats.serverErrorRatio, SERVER_ERROR_WARNING),
    tableCell(formatDuration(stats.p99)),
  );
}

/** Latency is not measured for each server, so the last column says whether the server is down. */
function serverRow(upstream, server, rates) {
  const stats = rates.stats(serverKey(upstream, server));
  return html("tr", { class: "server muted" },
    rowHeader(server.server, coloredDot(server.up ? "green" : "red"), server.server),
    tableCell(formatNumber(stats.requestRate)),
    errorRatioCell(stats.serverErrorRatio, SERVER_ERROR_WARNING),
    server.up ? tableCell(screenReaderText("up")) : tableCell("down", "red"),
  );
}
