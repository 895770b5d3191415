// The status page's tables of routes and upstreams.
//
// `state` is the page's state, which main.js defines. Its `rates` is the RateTracker of rates.js, whose
// stats() method gives the live numbers. Its `overview` is the latest response from /api/v1/overview.

/** An error ratio is shown in `color` once it reaches `threshold`. */
const CLIENT_ERROR_WARNING = { threshold: 0.05, color: "amber" };
const SERVER_ERROR_WARNING = { threshold: 0.01, color: "red" };
/** A route that has failed this share of all its requests is in trouble, even if it has had none lately. */
const MOSTLY_FAILING = 0.5;

/** Columns of the class "least" are hidden on narrow screens, and those of the class "optional" on phones. */
const ROUTE_COLUMNS = [
  { title: "Route", sortKey: (row) => `${row.route} ${row.host}` },
  { title: "Trend", className: "graphic" },
  { title: "Req/s", sortKey: (row) => row.stats.requestRate },
  { title: "4xx", sortKey: (row) => row.stats.clientErrorRatio },
  { title: "5xx", sortKey: (row) => row.stats.serverErrorRatio },
  { title: "Failed", sortKey: (row) => row.failures },
  { title: "Mean", className: "latency", sortKey: (row) => row.stats.meanLatency },
  { title: "p50", className: "least", sortKey: (row) => quantileSortKey(row.stats.p50) },
  { title: "p99", className: "latency", sortKey: (row) => quantileSortKey(row.stats.p99) },
  { title: "Sent/s", className: "least", sortKey: (row) => row.stats.sentBytesRate },
  { title: "Total", className: "optional", sortKey: (row) => row.requests },
];

const UPSTREAM_COLUMNS = [
  { title: "Upstream", sortKey: (row) => row.name },
  { title: "Req/s", sortKey: (row) => row.stats.requestRate },
  { title: "Errors", sortKey: (row) => row.stats.serverErrorRatio },
  { title: "Mean", sortKey: (row) => row.stats.meanLatency },
  { title: "p99", sortKey: (row) => quantileSortKey(row.stats.p99) },
];

/** A quantile above the last bound must sort above one that is estimated at that bound. */
function quantileSortKey({ seconds, relation }) {
  return relation === ">" ? seconds * 2 : seconds;
}

/**
 * Draws all the traffic cards. With `builtin off` the overview has no traffic, and a notice is shown instead.
 */
function renderTraffic(state) {
  const hasTraffic = Boolean(state.overview.traffic);
  for (const id of ["charts", "legend", "routes-card", "upstreams-card"]) {
    byId(id).hidden = !hasTraffic;
  }
  byId("no-traffic").hidden = hasTraffic;
  if (hasTraffic) {
    renderCharts(state);
    renderRoutes(state);
    renderUpstreams(state);
  }
}

/**
 * Creates the cell for an error ratio. It is muted if there are no errors, and coloured if there are many.
 */
function errorRatioCell(ratio, warning) {
  let color = "muted";
  if (ratio >= warning.threshold) {
    color = warning.color;
  } else if (ratio > 0) {
    color = null;
  }
  return tableCell(formatPercent(ratio), color);
}

function hasSeveralHosts(routes) {
  return routes.some((route) => route.host !== routes[0].host);
}

/** Ranks a route's trouble: 3 if it is failing now, 2 if it has failed, 1 if it mostly gives 4xx, or else 0. */
function troubleLevel(route, stats, failures) {
  if (stats.serverErrorRatio >= SERVER_ERROR_WARNING.threshold) return 3;
  if (failures > 0 || route.server_errors / route.requests >= MOSTLY_FAILING) return 2;
  if (stats.clientErrorRatio >= MOSTLY_FAILING || route.client_errors / route.requests >= MOSTLY_FAILING) return 1;
  return 0;
}

function renderRoutes(state) {
  const { rates, timeline } = state;
  const { routes } = state.overview.traffic;
  setContent("routes-note", "last 10 s", timeline && ` · Failed: last ${timeline.range.label}`);
  if (routes.length === 0) {
    setContent("routes", placeholder("No request has ended yet."));
    return;
  }

  const rows = routes.map((route) => {
    const key = routeKey(route);
    const stats = rates.stats(key);
    const failures = timeline ? (timeline.failuresByRoute.get(key) ?? 0) : NaN;
    const trend = rates.sparkline(key);
    // The sum of the recent rates changes more slowly than the latest rate, so rows that sort by it do not jump about.
    const recentLoad = sum(trend.filter(Number.isFinite));
    return { ...route, stats, failures, trend, recentLoad, trouble: troubleLevel(route, stats, failures) };
  });
  rows.sort((a, b) => b.trouble - a.trouble || b.recentLoad - a.recentLoad || b.requests - a.requests);

  const options = { showHost: hasSeveralHosts(routes), areFailuresExact: timeline?.namesEveryFailure ?? true };
  setContent("routes", dataTable({
    id: "routes",
    views: state.tableViews,
    columns: ROUTE_COLUMNS,
    items: rows,
    staysInView: (row) => row.trouble > 0,
    renderItem: (row) => routeRow(row, options),
  }));
}

function routeRow(row, { showHost, areFailuresExact }) {
  const { stats, failures } = row;
  return html("tr", {},
    rowHeader(routeName(row, showHost)),
    tableCell(sparkline(row.trend), "graphic"),
    tableCell(formatNumber(stats.requestRate)),
    errorRatioCell(stats.clientErrorRatio, CLIENT_ERROR_WARNING),
    errorRatioCell(stats.serverErrorRatio, SERVER_ERROR_WARNING),
    tableCell(`${areFailuresExact ? "" : "≥"}${formatNumber(failures)}`, failures > 0 ? "red" : "muted"),
    tableCell(formatDuration(stats.meanLatency), "latency"),
    tableCell(formatQuantile(stats.p50), "least"),
    tableCell(formatQuantile(stats.p99), "latency"),
    tableCell(formatBytes(stats.sentBytesRate), "least"),
    tableCell(formatNumber(row.requests), "muted optional"),
  );
}

function isServerFailing(server) {
  return !server.up && !server.disabled;
}

function renderUpstreams(state) {
  const { rates, tableViews } = state;
  const { upstreams } = state.overview.traffic;
  if (upstreams.length === 0) {
    setContent("upstreams", placeholder("There are none."));
    return;
  }

  const rows = upstreams.map((upstream) => {
    const stats = rates.stats(upstreamKey(upstream));
    const servers = upstream.servers.map((server) => (
      { ...server, name: server.server, stats: rates.stats(serverKey(upstream, server)) }
    ));
    const hasTrouble = stats.serverErrorRatio >= SERVER_ERROR_WARNING.threshold || servers.some(isServerFailing);
    return { name: upstream.upstream, requests: upstream.requests, stats, servers, hasTrouble };
  });
  rows.sort((a, b) => b.hasTrouble - a.hasTrouble || b.requests - a.requests);

  const view = viewOf(tableViews, "upstreams");
  setContent("upstreams", dataTable({
    id: "upstreams",
    views: tableViews,
    columns: UPSTREAM_COLUMNS,
    items: rows,
    staysInView: (row) => row.hasTrouble,
    renderItem: (row) => [
      html("tr", { class: "upstream" }, rowHeader(row.name), attemptCells(row.stats)),
      sortItems(row.servers, UPSTREAM_COLUMNS, view).map(serverRow),
    ],
  }));
}

function attemptCells(stats) {
  return [
    tableCell(formatNumber(stats.requestRate)),
    errorRatioCell(stats.serverErrorRatio, SERVER_ERROR_WARNING),
    tableCell(formatDuration(stats.meanLatency)),
    tableCell(formatQuantile(stats.p99)),
  ];
}

function serverRow(server) {
  let color = "green";
  let condition = screenReaderText("up");
  if (server.disabled) {
    color = "muted";
    condition = html("i", {}, "marked down");
  } else if (!server.up) {
    color = "red";
    condition = html("span", { class: "red" }, "down");
  }
  return html("tr", { class: "server muted" },
    rowHeader(coloredDot(color), server.name, " ", condition),
    attemptCells(server.stats),
  );
}
