// The status page's "Near a quota" card, which shows the response of /api/v1/quotas.
//
// A "quota" caps how much of a flow, such as requests, a tenant may use in a day or a month. `state` is the
// page's state, which main.js defines.

/** A tenant is near a quota once it has used this many percent of its limit. */
const NEAR_QUOTA_PERCENT = 80;

const QUOTA_COLUMNS = [
  { title: "Tenant", sortKey: (row) => `${row.tenant} ${row.quota}` },
  { title: "Used", sortKey: (row) => row.used },
  { title: "Limit", sortKey: (row) => row.limit },
  { title: "Share", sortKey: (row) => row.ratio },
];

/** Draws the card. It is hidden if the conf has no quota. */
function renderQuotas(state) {
  const quotas = state.quotas ?? [];
  byId("quotas-card").hidden = quotas.length === 0;

  const rows = quotas.flatMap(({ quota, flow, period, tenants }) =>
    // A limit of 0 is used up from the start.
    tenants.map((row) => ({ ...row, quota, flow, period, ratio: row.limit > 0 ? row.used / row.limit : 1 })),
  );
  rows.sort((a, b) => b.ratio - a.ratio);
  const nearCount = sum(quotas.map((quota) => quota.near_count));
  setContent("quotas-note", `${formatInteger(nearCount)} at ${NEAR_QUOTA_PERCENT}% or more`);
  if (rows.length === 0) {
    setContent("quotas", placeholder("No tenant is near a quota."));
    return;
  }
  const table = { id: "quotas", views: state.tableViews, columns: QUOTA_COLUMNS, items: rows, renderItem: quotaRow };
  setContent("quotas", dataTable(table));
}

function quotaRow({ tenant, quota, flow, period, used, limit, ratio }) {
  const formatAmount = amountFormat(flow);
  return html("tr", {},
    rowHeader(tenant, " ", mutedText(`${quota} a ${period}`)),
    tableCell(formatAmount(used)),
    tableCell(formatAmount(limit), "muted"),
    // Rounding down keeps a tenant that has something left from reading 100%.
    tableCell(formatPercent(Math.floor(ratio * 1000) / 1000), ratio >= 1 ? "red" : "amber"),
  );
}
