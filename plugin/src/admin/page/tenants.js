// The status page's "Top tenants" card, which shows the response of /api/v1/tenants.
//
// Tenants (customers) are ranked by one "meter", which the viewer chooses from a menu. A meter is either a
// "flow", which adds up over a UTC day, or a "stock", which is a current level. `state` is the page's state,
// which main.js defines.

/** Meters have no declared unit, so one whose name has the word "bytes" is taken to be a size. */
const BYTES_IN_NAME = /(^|_)bytes($|_)/;
/** At most this many of the hosts that have not flushed are named. */
const MAX_LAGGING_HOSTS = 3;

/** Draws the card. It is hidden while there is no ranking and no error, as when usage is not metered. */
function renderTenants(state) {
  const ranking = state.tenants;
  byId("usage").hidden = !ranking;
  if (!ranking) return;

  const meterMenuLabel = byId("meter").parentElement;
  // An error response lists no meters, so there is then nothing to choose from.
  meterMenuLabel.hidden = !ranking.meters;
  if (ranking.error) {
    setContent("tenants", placeholder(ranking.error));
    return;
  }

  // An empty string sets the boolean attribute `selected`, and null leaves it out.
  const options = ranking.meters.map(({ name }) =>
    html("option", { value: name, selected: name === ranking.by ? "" : null }, name),
  );
  setContent("meter", options);

  // `count` is the number of tenants in the ledger. `tenants` leaves out those whose amount is 0.
  if (ranking.tenants.length === 0) {
    setContent("tenants", placeholder(ranking.count > 0 ? "None has any." : "There are none yet."), rankingCaveats(ranking));
    return;
  }
  setContent("tenants", tenantsTable(ranking, state.tableViews), tenantsFootnote(ranking, state.status.store), rankingCaveats(ranking));
}

/** Returns whether the store began to count after the start of the time that the ranking is about. */
function isCountedInPart(ranking) {
  // A stock's level may have been set on any earlier day.
  const periodStart = isRankedByFlow(ranking) ? Date.parse(ranking.day) : 0;
  return (ranking.counted_since_ms ?? 0) > periodStart;
}

/** Says in which ways the figures may be lower than the tenants' real usage. */
function rankingCaveats(ranking) {
  const caveats = (ranking.lagging ?? []).slice(0, MAX_LAGGING_HOSTS).map(({ name, flushed_through: time }) =>
    time === 0 ? `The usage of ${name} is missing.` : `The usage of ${name} after ${formatTime(time)} is missing.`,
  );
  if (isCountedInPart(ranking)) {
    caveats.push(`The store is in memory, and has counted only since ${formatTime(ranking.counted_since_ms)}.`);
  }
  return caveats.map((text) => html("p", { class: "caveat amber" }, text));
}

function isRankedByFlow(ranking) {
  return ranking.meters.some((meter) => meter.name === ranking.by && meter.kind === "flow");
}

/** Returns the function that formats the amounts of the meter called `name`. */
function amountFormat(name) {
  return BYTES_IN_NAME.test(name) ? formatBytes : formatNumber;
}

function tenantsTable(ranking, views) {
  const flowTitle = isCountedInPart(ranking) ? "So far" : "Today";
  const columns = [
    { title: "Tenant", sortKey: (row) => row.tenant },
    { title: "Beside the first", className: "graphic optional" },
    { title: isRankedByFlow(ranking) ? flowTitle : "Now", sortKey: (row) => row.amount },
    { title: "Share", sortKey: (row) => row.amount },
  ];
  // The greatest amount comes first. Each bar shows a tenant's amount as a fraction of that one.
  const maxAmount = ranking.tenants[0].amount;
  const renderItem = ({ tenant, amount }) => html("tr", {},
    rowHeader(tenant),
    tableCell(bar(amount / maxAmount, "teal"), "graphic optional"),
    tableCell(amountFormat(ranking.by)(amount)),
    tableCell(formatPercent(amount / ranking.total), "muted"),
  );
  return dataTable({ id: "tenants", views, columns, items: ranking.tenants, renderItem });
}

function tenantsFootnote(ranking, store) {
  // Hosts that share a Redis share one ledger, so the ranking is then not about this host alone.
  const scope = store.kind === "redis" ? " in the fleet" : "";
  const period = isRankedByFlow(ranking) ? ", by the UTC day" : "";
  return html("p", { class: "footnote" },
    html("span", {}, `${formatCount(ranking.count, "tenant")}${scope}`),
    html("span", {}, `as of ${formatTimeOfDay(ranking.time_ms)}${period}`),
  );
}
