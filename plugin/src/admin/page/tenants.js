// The status page's "Top tenants" card, which shows the response of /api/v1/tenants.
//
// Tenants (customers) are ranked by one "meter", which the viewer chooses from a menu. A meter is either a
// "flow", which adds up over a UTC day, or a "stock", which is a current level. `state` is the page's state,
// which main.js defines.

/** Meters have no declared unit, so one whose name has the word "bytes" is taken to be a size. */
const BYTES_IN_NAME = /(^|_)bytes($|_)/;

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
    setContent("tenants", placeholder(ranking.count > 0 ? "None has any." : "There are none yet."));
    return;
  }
  setContent("tenants", tenantsTable(ranking), tenantsFootnote(ranking, state.status.store));
}

function isRankedByFlow(ranking) {
  return ranking.meters.some((meter) => meter.name === ranking.by && meter.kind === "flow");
}

function tenantsTable(ranking) {
  const columns = [
    { title: "Tenant" },
    { title: "Beside the first", className: "graphic" },
    { title: isRankedByFlow(ranking) ? "Today" : "Now" },
    { title: "Share" },
  ];
  const formatAmount = BYTES_IN_NAME.test(ranking.by) ? formatBytes : formatNumber;
  // The greatest amount comes first. Each bar shows a tenant's amount as a fraction of that one.
  const maxAmount = ranking.tenants[0].amount;
  // `rowHeader` takes a tooltip and then the cell's text. Both are the name, as a long text is cut short.
  const rows = ranking.tenants.map(({ tenant, amount }) =>
    html("tr", {},
      rowHeader(tenant, tenant),
      tableCell(bar(amount / maxAmount, "teal"), "graphic"),
      tableCell(formatAmount(amount)),
      tableCell(formatPercent(amount / ranking.total), "muted"),
    ),
  );
  return table(columns, rows);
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
