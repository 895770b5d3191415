// The status page's "Series" card, which helps to find the cause of high cardinality.
//
// Its left half lists the metrics by their number of series. Its right half shows, for the selected metric,
// how many values each label has. `state` is the page's state, which main.js defines.

const METRIC_COLUMNS = [
  { title: "Metric", sortKey: (metric) => metric.name },
  { title: "Share", className: "graphic optional" },
  { title: "Series", sortKey: (metric) => metric.series },
  { title: "Limit", sortKey: (metric) => metric.limit },
];

/**
 * Lists the metrics of a status response, most series first, each with its `limit` or NaN. Events are left out, as
 * they have no series.
 */
function metricsBySeriesCount(status) {
  const limits = new Map(Object.entries(status.series_limits));
  const withSeries = status.metrics.filter((metric) => metric.kind !== "event");
  const metrics = withSeries.map((metric) => ({ ...metric, limit: limits.get(metric.name) ?? NaN }));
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

function findMetric(status, name) {
  return metricsBySeriesCount(status).find((metric) => metric.name === name);
}

function isAtLimit(metric) {
  return metric.series >= metric.limit;
}

function renderMetrics(state) {
  const metrics = metricsBySeriesCount(state.status);
  setContent("metrics", dataTable({
    id: "metrics",
    views: state.tableViews,
    columns: METRIC_COLUMNS,
    items: metrics,
    staysInView: (metric) => isAtLimit(metric) || metric.name === state.selectedMetric,
    renderItem: (metric) => metricRow(metric, metrics[0].series, state.selectedMetric),
  }));
}

/** Creates a metric's row. main.js selects the metric when a button with `data-metric` is clicked. */
function metricRow(metric, maxSeries, selectedMetric) {
  const isSelected = metric.name === selectedMetric;
  const button = html("button",
    { type: "button", title: metric.kind, "data-metric": metric.name, "aria-pressed": `${isSelected}` },
    metric.name,
  );
  return html("tr", {},
    rowHeader(button),
    tableCell(bar(metric.series / maxSeries), "graphic optional"),
    tableCell(formatNumber(metric.series)),
    tableCell(formatNumber(metric.limit), isAtLimit(metric) ? "amber" : "muted"),
  );
}

/** Draws the card's right half. "Count again" selects the same metric anew, which reloads its labels. */
function renderLabels(state) {
  const name = state.selectedMetric;
  const metric = findMetric(state.status, name);
  const limitNote = metric && isAtLimit(metric) &&
    `It has reached its max_series of ${formatInteger(metric.limit)}, so new label values overflow.`;
  setContent("labels",
    html("header", {},
      html("h3", { class: "name" }, name),
      html("button", { type: "button", class: "link-button", "data-metric": name }, "Count again"),
    ),
    limitNote && html("p", { class: "amber" }, limitNote),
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
  const footnote = `${formatInteger(response.series)} series, as of ${formatTime(response.receivedAt)}`;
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
    html("span", { class: "name" }, value || html("i", {}, "empty")),
    mutedText(`×${formatInteger(series)}`),
  );
}
