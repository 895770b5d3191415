// The status page's entry point: it holds the page's state, polls the API, and handles the viewer's input.
//
// Whatever changes `state` then calls render(), which redraws the whole page from it. mod.rs joins the other
// scripts in this folder in front of this one. They define fetchApi(), the DOM helpers and each card's
// render function.

const POLL_INTERVAL_MS = 1000;
/** Ranking the tenants reads the whole usage ledger, so the ranking is polled less often. */
const TENANTS_POLL_INTERVAL_MS = 10_000;
/**
 * A write error is a write to a metric that was dropped, or that went to a shared overflow series because it
 * could not have a series of its own. Each pair of metric and reason stays among the alerts for this long
 * after its count last rose.
 */
const WRITE_ERROR_ALERT_MS = 30_000;
/** The alert about dropped log lines stays for this long after their count last rose. */
const LOG_LOSS_ALERT_MS = 30_000;
/** How many of each label's most common values are shown. */
const TOP_LABEL_VALUES = 5;

const state = {
  /** The latest response of /api/v1/overview, or null before the first successful poll. */
  overview: null,
  /** The latest response of /api/v1/status, or null before the first successful poll. */
  status: null,
  /** Why the latest poll failed, if it did. */
  pollError: null,
  /** The rates and their history, worked out from the overviews. */
  rates: new RateTracker(),
  /** Maps "METRIC (REASON)" to the server's time at which that write error's count last rose. */
  recentWriteErrors: new Map(),
  /** The server's time at which the count of dropped log lines last rose, or null if that is not recent. */
  logLinesDroppedAt: null,
  /** The name of the metric whose labels are shown. */
  selectedMetric: null,
  /** The response of /api/v1/labels for the selected metric, or null while it is loading. */
  labels: null,
  /** The name of the meter (a flow or a stock) that ranks the tenants, or null for the server's default. */
  selectedMeter: null,
  /** The latest response of /api/v1/tenants, or null if usage is not metered. */
  tenants: null,
  /** Whether the viewer has paused polling. */
  isPaused: false,
  /** How far across a chart the mouse pointer is, from 0 to 100, or null if it is not over a chart. */
  pointerX: null,
  /** The ids of the collapsible tables that show all their rows. */
  expandedTables: new Set(),
};

// Polling

/** Fetches the overview and the status. The first success also starts to load the labels and the tenants. */
async function pollInstance() {
  // The requests are made one after the other. With `recent`, the server may then answer the second from the
  // walk of the zone that it cached for the first.
  const overview = await fetchApi("overview");
  const status = overview.error ? null : await fetchApi("status", { recent: true });
  if (state.isPaused) return;

  state.pollError = overview.error ?? status.error;
  if (state.pollError) {
    // A rate must not be averaged over the polls that failed.
    state.rates.reset();
    return;
  }

  const isFirstSuccess = state.status === null;
  trackWriteErrors(overview);
  trackDroppedLogLines(overview);
  state.rates.add(overview);
  state.overview = overview;
  state.status = status;
  if (isFirstSuccess) {
    selectMetric(defaultMetric(status)?.name);
    pollForever(pollTenants, TENANTS_POLL_INTERVAL_MS);
  }
}

function writeErrorName({ metric, reason }) {
  return `${metric} (${reason})`;
}

/** Notes which write errors have risen between `state.overview` and the newer `overview`. */
function trackWriteErrors(overview) {
  const now = overview.time_ms;
  // The first overview is compared with itself, so errors from before the page opened raise no alert.
  const previousErrors = (state.overview ?? overview).errors;
  const previousCounts = new Map(previousErrors.map((error) => [writeErrorName(error), error.count]));
  for (const error of overview.errors) {
    const name = writeErrorName(error);
    if (error.count > (previousCounts.get(name) ?? 0)) state.recentWriteErrors.set(name, now);
  }

  for (const [name, roseAt] of state.recentWriteErrors) {
    // The difference is negative if the server's clock has been set back.
    if (Math.abs(now - roseAt) >= WRITE_ERROR_ALERT_MS) state.recentWriteErrors.delete(name);
  }
}

/** Notes whether log lines have been dropped between `state.overview` and the newer `overview`. */
function trackDroppedLogLines(overview) {
  const previousCount = (state.overview ?? overview).dropped_log_lines;
  if (overview.dropped_log_lines > previousCount) {
    state.logLinesDroppedAt = overview.time_ms;
  } else if (Math.abs(overview.time_ms - state.logLinesDroppedAt) >= LOG_LOSS_ALERT_MS) {
    state.logLinesDroppedAt = null;
  }
}

/** Selects a metric, and loads its labels. Counting labels visits every series, so it is not polled. */
async function selectMetric(metric) {
  state.selectedMetric = metric;
  state.labels = null;
  const labels = await fetchApi("labels", { metric, top: TOP_LABEL_VALUES });
  // The viewer may have selected another metric during the request.
  if (state.selectedMetric === metric) {
    state.labels = { ...labels, receivedAt: Date.now() };
  }
  render();
}

/** Fetches the ranking of tenants. After a failure that is not handled below, the last ranking stays. */
async function pollTenants() {
  const meter = state.selectedMeter;
  const response = await fetchApi("tenants", { by: meter });
  // The viewer may have selected another meter during the request.
  if (state.selectedMeter !== meter) return;

  if (response.httpStatus === 400) {
    // A reload of the conf has removed the selected meter, so the next poll asks for the default.
    state.selectedMeter = null;
  } else if (response.httpStatus === 404) {
    // The conf has no `usage` block.
    state.tenants = null;
  } else if (!response.error || response.httpStatus === 503) {
    // A 503 says why the store cannot be read, which the card shows in place of a ranking.
    state.tenants = response;
  }
}

/** Calls `poll` and redraws, over and over. It does neither while the page is hidden or paused. */
async function pollForever(poll, intervalMs) {
  while (true) {
    if (!document.hidden && !state.isPaused) {
      try {
        await poll();
        render();
      } catch (error) {
        // The browser logs the error, and polling goes on.
        reportError(error);
      }
    }
    await new Promise((resolve) => setTimeout(resolve, intervalMs));
  }
}

// Rendering

function render() {
  renderConnectionState();
  renderAlerts();
  if (!state.status) return;

  const main = document.querySelector("main");
  main.hidden = false;
  main.classList.toggle("stale", Boolean(state.pollError));
  renderInstanceName();
  renderFooter();
  renderTraffic(state);
  renderMetrics(state);
  renderLabels(state);
  renderTenants(state);
  renderZone(state);
  renderWorkers(state);
  renderStore(state);
}

function renderConnectionState() {
  if (state.isPaused) {
    setContent("link", coloredDot("muted"), "Paused");
  } else if (state.pollError) {
    setContent("link", coloredDot("red"), "Reconnecting");
  } else {
    setContent("link", coloredDot("green"), "Live");
  }
  setContent("pause", state.isPaused ? "Resume" : "Pause");
}

/** Shows why polling fails, or else the problems of the instance. */
function renderAlerts() {
  let alerts = [];
  if (state.pollError) {
    const staleNote = state.status ? ` This is how it stood at ${formatTimeOfDay(state.overview.time_ms)}.` : "";
    alerts = [{ color: "red", text: state.pollError + staleNote }];
  } else if (state.status) {
    alerts = healthAlerts(state);
  }
  setContent("alerts", alerts.map(({ color, text }) => html("p", { class: `alert ${color}` }, text)));
}

function renderInstanceName() {
  const name = state.status.store.instance;
  document.title = `${name} · shmeter`;
  setContent("instance", name);
}

function renderFooter() {
  setContent("footer",
    html("span", {}, `shmeter ${state.status.version}`),
    html("a", { href: `${BASE_URL}metrics` }, "Metrics"),
    html("a", { href: `${BASE_URL}api/v1/openapi.json` }, "API"),
  );
}

// Input

/** Handles a click on any button. Redrawing can replace buttons, so they have no listeners of their own. */
function onClick(event) {
  const button = event.target.closest("button");
  if (!button) return;

  const { metric, toggleTable } = button.dataset;
  if (metric) {
    selectMetric(metric);
  } else if (toggleTable) {
    toggleExpanded(toggleTable);
  } else if (button.id === "pause") {
    state.isPaused = !state.isPaused;
    state.rates.reset();
  }
  render();

  // On a narrow screen the labels are below the list of metrics, and may be out of sight.
  if (metric) byId("labels").firstChild.scrollIntoView({ block: "nearest" });
}

function toggleExpanded(tableId) {
  if (state.expandedTables.has(tableId)) {
    state.expandedTables.delete(tableId);
  } else {
    state.expandedTables.add(tableId);
  }
}

async function onMeterChange(event) {
  state.selectedMeter = event.target.value;
  await pollTenants();
  render();
}

/** Makes every chart show its values at the time under the pointer. */
function onChartPointer(event) {
  const plotBox = event.target.closest(".plot")?.getBoundingClientRect();
  state.pointerX = plotBox ? (100 * (event.clientX - plotBox.left)) / plotBox.width : null;
  if (state.overview.traffic) renderCharts(state);
}

// A hidden page does not poll, and a rate must not be averaged over that gap.
document.addEventListener("visibilitychange", () => state.rates.reset());
document.addEventListener("click", onClick);
byId("meter").addEventListener("change", onMeterChange);
byId("charts").addEventListener("pointermove", onChartPointer);
byId("charts").addEventListener("pointerleave", onChartPointer);

pollForever(pollInstance, POLL_INTERVAL_MS);
