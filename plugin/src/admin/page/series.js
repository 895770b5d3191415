// The status page's "Series" card, which helps to find the cause of high cardinality.
//
// Its left half lists the metrics by their number of series. Its right half shows, for the selected metric,
// how many values each label has. `state` is the page's state, which main.js defines.

const METRIC_COLUMNS = [{ title: "Metric" }, { title: "Share", className: "graphic" }, { title: "Series" }];

/** Lists the metrics of a status response, most series first. Events are left out, as they have no series. */
function metricsBySeriesCount(status) {
  const metrics = status.metrics.filter((metric) => metric.kind !== "event");
  return metrics.sort((a, b) => b.series - a.series);
}

/**
 * Chooses the metric that is selected when the page opens: the largest that is not "bookkeeping", which is
 * the API's word for the built-in metrics about shmeter itself.
 *
 * The largest of all is often `metric_errors_total`. Its series exist even at 0, so listing their labels
 * would suggest errors that have not happened.
 */
function defaultMetric(status) {
  const metrics = metricsBySeriesCount(status);
  return metrics.find((metric) => !metric.bookkeeping) ?? metrics[0];
}

function renderMetrics(state) {
  const metrics = metricsBySeriesCount(state.status);
  setContent("metrics", collapsibleTable({
    id: "metrics",
    expandedTables: state.expandedTables,
    columns: METRIC_COLUMNS,
    items: metrics,
    renderItem: (metric) => metricRow(metric, metrics[0].series, state.selectedMetric),
  }));
}

/** Creates a metric's row. main.js selects the metric when a button with `data-metric` is clicked. */
function metricRow(metric, maxSeries, selectedMetric) {
  const isSelected = metric.name === selectedMetric;
  const button = html("button",
    { type: "button", class: "truncate", "data-metric": metric.name, "aria-pressed": `${isSelected}` },
    metric.name,
  );
  return html("tr", {},
    rowHeader(`${metric.name} (${metric.kind})`, button),
    tableCell(bar(metric.series / maxSeries), "graphic"),
    tableCell(formatNumber(metric.series)),
  );
}

/** Draws the card's right half. "Count again" selects the same metric anew, which reloads its labels. */
function renderLabels(state) {
  const metric = state.selectedMetric;
  setContent("labels",
    html("header", {},
      html("h3", { class: "truncate" }, metric),
      html("button", { type: "button", class: "link-button", "data-metric": metric }, "Count again"),
    ),
    labelsBody(state.labels),
  );
}

/** `response` is from /api/v1/labels, with the time at which it arrived. It is null while loading. */
function labelsBody(response) {
  if (!response) return placeholder("Counting…");
  if (response.error) return placeholder(response.error);
  if (response.labels.length === 0) return placeholder("It has no labels.");

  // The API lists the label with the most values first.
  const maxValues = response.labels[0].values;
  const footnote = `${formatInteger(response.series)} series, as of ${formatTimeOfDay(response.receivedAt)}`;
  return [
    response.labels.map((label) => labelSection(label, maxValues)),
    html("p", { class: "footnote" }, footnote),
  ];
}

/** Shows one label: how many values it has, and its most common values. */
function labelSection(label, maxValues) {
  const valueCount = label.exact
    ? formatCount(label.values, "value")
    : `about ${COMPACT.format(label.values)} values`;
  return [
    html("h4", {}, html("span", { class: "truncate" }, label.name), mutedText(valueCount)),
    bar(label.values / maxValues, "violet"),
    html("ul", { class: "label-values", "aria-label": "The values with the most series" },
      label.top.map(labelValueItem),
    ),
  ];
}

function labelValueItem({ value, series }) {
  return html("li", { title: `${formatInteger(series)} series` },
    html("span", { class: "truncate", title: value }, value || html("i", {}, "empty")),
    mutedText(`×${formatInteger(series)}`),
  );
}
