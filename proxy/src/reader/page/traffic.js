// The charts, and the tables of routes and upstreams.

const CHARTS = {
  rate: {
    title: "Requests per second",
    lines: [{ field: "rate", name: "per second", tone: "blue" }],
    format: amount,
    least: 1,
  },
  errors: {
    title: "Share of errors",
    lines: [
      { field: "failed", name: "5xx", tone: "red" },
      { field: "refused", name: "4xx", tone: "amber" },
    ],
    format: percent,
    least: 0.01,
  },
  latency: {
    title: "Latency",
    lines: [
      { field: "p50", name: "p50", tone: "teal" },
      { field: "p90", name: "p90", tone: "blue" },
      { field: "p99", name: "p99", tone: "violet" },
    ],
    format: duration,
    least: 0.01,
  },
};

function showTraffic({ overview: { traffic }, rates, pointer, unfolded }) {
  byId("charts").hidden = byId("tables").hidden = !traffic;
  byId("no-traffic").hidden = Boolean(traffic);
  if (!traffic) return;
  showCharts(traffic, timeline(rates.history, pointer));
  showRoutes(traffic.routes, rates, unfolded);
  showUpstreams(traffic.upstreams, rates, unfolded);
}

function showCharts({ in_flight, routes }, times) {
  const { chosen, isPointed } = times;
  const total = (field) => sum(routes.map((route) => route[field]));
  const notes = {
    rate: `${whole(in_flight)} in flight · ${amount(total("requests"))} in all`,
    errors: `${amount(total("server_errors"))} failed in all`,
    latency: `mean ${duration(chosen.mean)}`,
  };
  for (const [id, chart] of Object.entries(CHARTS)) {
    const figures = chart.lines.map(({ field, name, tone }) => [name, chart.format(chosen[field]), tone]);
    if (id === "rate") figures.push(["sent per second", bytes(chosen.sent)]);
    show(id, readings(...figures), plot(times, chart));
    show(`${id}-note`, isPointed ? `at ${clock(chosen.time)}` : notes[id]);
  }
}

/** In `tone` from a share of `worrying`. */
function shareCell(share, worrying, tone, kind = "") {
  return cell(percent(share), `${share >= worrying ? tone : share > 0 ? "" : "quiet"} ${kind}`);
}

function showRoutes(routes, rates, unfolded) {
  if (routes.length === 0) return show("routes", empty("No request has ended yet."));
  // The order follows the whole trend, so that rows do not jump about.
  const busiest = routes
    .map((route) => ({ ...route, load: sum(rates.trend(routeKey(route))) }))
    .sort((a, b) => b.load - a.load || b.requests - a.requests);
  const hasHosts = routes.some(({ host }) => host !== routes[0].host);
  const columns = [
    "Route", ["Trend", "drawn extra"], "Req/s", ["4xx", "extra"], "5xx", ["p50", "extra"], "p99",
    ["Sent/s", "extra"], ["Total", "extra"],
  ];
  show("routes", foldingTable("routes", unfolded, columns, busiest, (each) => {
    const { rate, refused, failed, p50, p99, sent } = rates.reading(routeKey(each));
    return html("tr", {},
      rowName(`${each.host} ${each.route}`, each.route || html("i", {}, "no route"), hasHosts && quiet(each.host)),
      cell(trend(rates.trend(routeKey(each))), "drawn extra"),
      cell(amount(rate)),
      shareCell(refused, 0.05, "amber", "extra"),
      shareCell(failed, 0.01, "red"),
      cell(duration(p50), "extra"),
      cell(duration(p99)),
      cell(bytes(sent), "extra"),
      cell(amount(each.requests), "quiet extra"),
    );
  }));
}

function showUpstreams(upstreams, rates, unfolded) {
  if (upstreams.length === 0) return show("upstreams", empty("There are none."));
  const busiest = upstreams.toSorted((a, b) => b.requests - a.requests);
  show("upstreams", foldingTable("upstreams", unfolded, ["Upstream", "Req/s", "Errors", "p99"], busiest, (each) => {
    const { rate, failed, p99 } = rates.reading(upstreamKey(each));
    const member = (server) => {
      const { rate, failed } = rates.reading(serverKey(each, server));
      return html("tr", { class: "member quiet" },
        rowName(server.server, dot(server.up ? "green" : "red"), server.server),
        cell(amount(rate)),
        shareCell(failed, 0.01, "red"),
        server.up ? cell(html("span", { class: "unseen" }, "up")) : cell("down", "red"),
      );
    };
    return [
      html("tr", { class: "group" },
        rowName(each.upstream, each.upstream),
        cell(amount(rate)),
        shareCell(failed, 0.01, "red"),
        cell(duration(p99)),
      ),
      each.servers.map(member),
    ];
  }));
}
