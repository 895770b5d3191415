// Which metrics have the series, which labels make them, and which tenants use the most.

/** Events have no series to ask about. */
function largestMetrics({ metrics }) {
  return metrics.filter(({ kind }) => kind !== "event").sort((a, b) => b.series - a.series);
}

/** The largest is often `metric_errors_total`, whose series are there at 0 and would read as errors. */
function firstMetric(status) {
  const metrics = largestMetrics(status);
  return metrics.find(({ bookkeeping }) => !bookkeeping) ?? metrics[0];
}

function showMetrics({ status, metric, unfolded }) {
  const metrics = largestMetrics(status);
  const columns = ["Metric", ["Share", "drawn"], "Series"];
  show("metrics", foldingTable("metrics", unfolded, columns, metrics, ({ name, kind, series }) =>
    html("tr", {},
      rowName(`${name} (${kind})`,
        html("button", { type: "button", class: "name", "data-metric": name, "aria-pressed": `${name === metric}` }, name),
      ),
      cell(bar(series / metrics[0].series), "drawn"),
      cell(amount(series)),
    ),
  ));
}

function showLabels({ metric, labels: found }) {
  const value = ({ value, series }) => html("li", { title: `${whole(series)} series` },
    html("span", { class: "name", title: value }, value || html("i", {}, "empty")),
    quiet(`×${whole(series)}`),
  );
  const label = ({ name, values, exact, top }) => [
    html("h4", {},
      html("span", { class: "name" }, name),
      quiet(exact ? counted(values, "value") : `about ${compact(values)} values`),
    ),
    bar(values / found.labels[0].values, "violet"),
    html("ul", { class: "values", "aria-label": "The values with the most series" }, top.map(value)),
  ];
  const body = () => {
    if (!found) return empty("Counting…");
    if (found.error) return empty(found.error);
    if (found.labels.length === 0) return empty("It has no labels.");
    const stamp = `${whole(found.series)} series, as of ${clock(found.time)}`;
    return [found.labels.map(label), html("p", { class: "foot" }, stamp)];
  };
  show("labels",
    html("header", {},
      html("h3", { class: "name" }, metric),
      html("button", { type: "button", class: "plain", "data-metric": metric }, "Count again"),
    ),
    body(),
  );
}

function showTenants({ tenants: found, status }) {
  byId("usage").hidden = !found;
  if (!found) return;
  byId("meter").parentElement.hidden = !found.meters;
  if (found.error) return show("tenants", empty(found.error));
  const { by, meters, total, count, tenants } = found;
  show("meter", meters.map(({ name }) => html("option", { value: name, selected: name === by && "" }, name)));
  if (tenants.length === 0) return show("tenants", empty(count > 0 ? "None has any." : "There are none yet."));
  const format = /(^|_)bytes($|_)/.test(by) ? bytes : amount;
  const isFlow = meters.some(({ name, kind }) => name === by && kind === "flow");
  show("tenants",
    table(["Tenant", ["Beside the first", "drawn"], isFlow ? "Today" : "Now", "Share"], tenants.map((each) =>
      html("tr", {},
        rowName(each.tenant, each.tenant),
        cell(bar(each.amount / tenants[0].amount, "teal"), "drawn"),
        cell(format(each.amount)),
        cell(percent(each.amount / total), "quiet"),
      ),
    )),
    html("p", { class: "foot" },
      html("span", {}, `${counted(count, "tenant")}${status.store.kind === "redis" ? " in the fleet" : ""}`),
      html("span", {}, `as of ${clock(found.time_ms)}${isFlow ? ", by the UTC day" : ""}`),
    ),
  );
}
