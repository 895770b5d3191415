// The top of the status page: whether its figures are current, and the instance's faults.
//
// The reader works out the faults, and the page only shows them. `state` is the page's state, which main.js
// defines.

/** This many faults are shown until their list is expanded. */
const COLLAPSED_FAULTS = 5;

/** Shows the state of the connection to the reader, in the header. */
function renderConnectionState(state) {
  if (state.isPaused) {
    setContent("link", coloredDot("muted"), "Paused");
  } else if (state.pollError) {
    setContent("link", coloredDot("red"), "Reconnecting");
  } else if (state.isStale) {
    setContent("link", coloredDot("amber"), "Stale");
  } else if (state.status) {
    setContent("link", coloredDot("green"), "Live");
  } else {
    setContent("link", coloredDot("muted"), "Connecting");
  }
  setContent("pause", state.isPaused ? "Resume" : "Pause");
}

/** Returns the alert that says why the figures are not current, or null if they are. */
function stalenessAlert(state) {
  const asOf = state.status && `This is how it stood at ${formatTime(state.overview.time_ms)}.`;
  const alert = (color, summary) =>
    html("p", { class: `alert ${color}` }, html("strong", {}, summary), html("span", { class: "advice" }, asOf));
  if (state.isPaused) return alert("muted", "The page is paused.");
  if (state.pollError) return alert("red", state.pollError);
  if (state.isStale) return alert("amber", "No new figures have arrived.");
  return null;
}

function renderAlerts(state) {
  const { shownItems, footer } = collapse({
    id: "faults",
    views: state.tableViews,
    items: state.status?.faults ?? [],
    collapsedCount: COLLAPSED_FAULTS,
  });
  setContent("alerts", stalenessAlert(state), shownItems.map(faultAlert), footer);
}

/** Creates a fault's alert. main.js selects the metric when a button with `data-metric` is clicked. */
function faultAlert(fault) {
  const metricButton = fault.metric !== null &&
    html("button", { type: "button", class: "link-button", "data-metric": fault.metric }, "Show the metric");
  return html("p", { class: `alert ${faultColor(fault)}`, "data-fault": fault.kind },
    html("strong", {}, fault.summary),
    html("span", { class: "advice" }, fault.advice, " ", metricButton),
    html("span", { class: "since" }, `since ${formatTime(fault.since_ms)}`),
  );
}
