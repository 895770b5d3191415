// The status page's entry point: it holds the page's state, and handles the viewer's input.
//
// Whatever changes `state` then calls render(), which redraws the whole page from it. mod.rs joins the other
// scripts in this folder in front of this one. They define the pollers, the DOM helpers and each card's render
// function.

const state = {
  /** The latest response of /api/v1/overview, or null before the first successful poll. */
  overview: null,
  /** The latest response of /api/v1/status, or null before the first successful poll. */
  status: null,
  /** Why the latest poll failed, if it did. */
  pollError: null,
  /** Whether it is too long since new figures arrived. */
  isStale: false,
  /** Whether the viewer has paused polling. */
  isPaused: false,
  /** The live rates, worked out from the overviews. */
  rates: new RateTracker(),
  /** The processes' use of the CPU, worked out from the overviews. */
  cpu: new CpuTracker(),

  /** The chosen one of `RANGES`. Unless the address names one, it is null until the first history arrives. */
  range: RANGES.find((range) => location.hash === `#${range.name}`) ?? null,
  /** The latest history, as a `Timeline`, or null if there is none. */
  timeline: null,
  /** Why the history could not be fetched, if it could not. */
  historyError: null,
  /** The time on the charts that is under the mouse pointer, or null. */
  hoveredTime: null,
  /** The time on the charts that the viewer has tapped or clicked, or null. */
  heldTime: null,

  /** The name of the metric whose labels are shown. */
  selectedMetric: null,
  /** The response of /api/v1/labels for the selected metric, or null while it is loading. */
  labels: null,
  isCountingLabels: false,
  /** The name of the meter (a flow or a stock) that ranks the tenants, or null for the server's default. */
  selectedMeter: null,
  /** The latest response of /api/v1/tenants, or null if usage is not metered. */
  tenants: null,
  /** The list of quotas from /api/v1/quotas, or null. */
  quotas: null,
  /** How each table is sorted and whether it is expanded, by the table's id. */
  tableViews: new Map(),
};

// Rendering

function render() {
  renderConnectionState(state);
  renderAlerts(state);
  if (!state.status) return;

  const main = document.querySelector("main");
  main.hidden = false;
  main.classList.toggle("stale", !state.isPaused && (state.isStale || Boolean(state.pollError)));
  renderInstanceName();
  renderFooter();
  renderRanges(state);
  renderTraffic(state);
  renderEvents(state);
  renderMetrics(state);
  renderLabels(state);
  renderTenants(state);
  renderQuotas(state);
  renderProcesses(state);
  renderCertificates(state);
  renderZone(state);
  renderWorkers(state);
  renderStore(state);
}

function renderInstanceName() {
  const name = state.status.store.instance;
  document.title = `${name} · shmeter`;
  setContent("instance", name);
}

function renderFooter() {
  setContent("footer",
    html("span", {}, `shmeter ${state.status.version}`),
    state.status.sign_in_allows_scrapes && html("a", { href: `${BASE_URL}metrics` }, "Metrics"),
    html("a", { href: `${BASE_URL}api/v1/openapi.json` }, "API"),
  );
}

// Input

/** Handles a click on any button. Redrawing can replace buttons, so they have no listeners of their own. */
function onClick(event) {
  const button = event.target.closest("button");
  if (!button) return;

  const { metric, expand, sort, column, range } = button.dataset;
  if (metric) {
    selectMetric(metric);
  } else if (expand) {
    toggleExpanded(state.tableViews, expand);
  } else if (sort) {
    cycleSort(state.tableViews, sort, Number(column));
  } else if (range) {
    chooseRange(range);
  } else if (button.id === "release") {
    state.heldTime = null;
  } else if (button.id === "pause") {
    setPaused(!state.isPaused);
  }
  render();

  // The labels may be far from the button that chose their metric.
  if (metric) byId("labels").firstChild.scrollIntoView({ block: "nearest" });
}

function chooseRange(name) {
  state.range = RANGES.find((range) => range.name === name);
  // The address keeps the choice through a reload of the page, and can be passed on.
  location.replace(`#${name}`);
  setPaused(false);
}

function setPaused(isPaused) {
  if (isPaused) state.rates.reset();
  state.isPaused = isPaused;
  pollEverything();
}

function onMeterChange(event) {
  state.selectedMeter = event.target.value;
  setPaused(false);
}

/** Returns the time on the chart that a pointer event is over, or null if it is not over a chart. */
function timeUnderPointer(event) {
  const box = event.target.closest(".plot")?.getBoundingClientRect();
  if (!box || !state.timeline) return null;
  return state.timeline.timeAt((100 * (event.clientX - box.left)) / box.width);
}

/** Makes every chart show its values at the time under the mouse pointer. A finger does not hover. */
function onChartHover(event) {
  if (event.pointerType !== "mouse") return;
  state.hoveredTime = timeUnderPointer(event);
  if (state.overview.traffic) renderCharts(state);
}

/** Holds the reading of a time that is tapped or clicked. A tap beside the charts' curves lets it go. */
function onChartClick(event) {
  state.heldTime = timeUnderPointer(event);
  render();
}

// A hidden page does not poll, and a rate must not be averaged over that gap.
document.addEventListener("visibilitychange", () => {
  state.rates.reset();
  pollEverything();
});
document.addEventListener("click", onClick);
byId("meter").addEventListener("change", onMeterChange);
byId("charts").addEventListener("pointermove", onChartHover);
byId("charts").addEventListener("pointerleave", onChartHover);
byId("charts").addEventListener("click", onChartClick);

markFresh();
render();
pollEverything();
