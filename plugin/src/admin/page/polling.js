// Polls the API, and keeps the answers in the page's state.
//
// `state` and `render` are in main.js, which starts the pollers.

const POLL_INTERVAL_MS = 1000;
/** The figures are marked as stale if no newer ones have arrived for this long. */
const STALE_AFTER_MS = 2500;
/** Ranking the tenants reads the whole usage ledger, so usage is polled less often, unless it is catching up. */
const USAGE_POLL_INTERVAL_MS = 10_000;
const CATCHING_UP_POLL_INTERVAL_MS = 2000;
/** How many of each label's most common values are shown. */
const TOP_LABEL_VALUES = 5;
/**
 * Counting a metric's labels visits every series. So when its number of series changes, it is counted again only
 * after this long, and the time below for each of its series.
 */
const RECOUNT_DELAY_MS = 2000;
const RECOUNT_DELAY_PER_SERIES_MS = 1;

/** Calls a function and redraws, over and over. It does neither while the page is hidden or paused. */
class Poller {
  #poll;
  #intervalMs;
  #timer = null;
  #isPolling = false;
  #isDueAgain = false;

  /** `intervalMs` is a function that returns how long to wait after a call of `poll`. */
  constructor(poll, intervalMs) {
    this.#poll = poll;
    this.#intervalMs = intervalMs;
  }

  /** Polls at once, or as soon as the poll in progress has ended, and then goes on polling. */
  async pollNow() {
    clearTimeout(this.#timer);
    this.#isDueAgain = this.#isPolling;
    if (this.#isPolling || document.hidden || state.isPaused) return;

    this.#isPolling = true;
    try {
      await this.#poll();
      render();
    } catch (error) {
      // The browser logs the error, and polling goes on.
      reportError(error);
    }
    this.#isPolling = false;
    this.#timer = setTimeout(() => this.pollNow(), this.#isDueAgain ? 0 : this.#intervalMs());
  }
}

const pollers = {
  instance: new Poller(pollInstance, () => POLL_INTERVAL_MS),
  history: new Poller(pollHistory, () => (state.timeline ? state.range.pollIntervalMs : POLL_INTERVAL_MS)),
  tenants: new Poller(pollTenants, () => {
    const isCatchingUp = state.tenants?.error || state.tenants?.lagging?.length > 0;
    return isCatchingUp ? CATCHING_UP_POLL_INTERVAL_MS : USAGE_POLL_INTERVAL_MS;
  }),
  quotas: new Poller(pollQuotas, () => USAGE_POLL_INTERVAL_MS),
};

function pollEverything() {
  for (const poller of Object.values(pollers)) {
    poller.pollNow();
  }
}

let staleTimer = null;

/** Marks the figures as current, until `STALE_AFTER_MS` has passed without another call. */
function markFresh() {
  state.isStale = false;
  clearTimeout(staleTimer);
  staleTimer = setTimeout(() => {
    state.isStale = true;
    render();
  }, STALE_AFTER_MS);
}

/** Sums up what, if it changes, may have made the answers of the slower pollers false. */
function instanceFingerprint(status) {
  return JSON.stringify([status?.workers, status?.store.up]);
}

/** Fetches the overview and the status. */
async function pollInstance() {
  // The requests are made one after the other. With `recent`, the server may then answer the second from the
  // walk of the zone that it cached for the first.
  const overview = await fetchApi("overview");
  const status = overview.error ? null : await fetchApi("status", { recent: true });
  if (state.isPaused) return;

  const hadError = Boolean(state.pollError);
  state.pollError = overview.error ?? status.error;
  if (state.pollError) {
    // A rate must not be averaged over the polls that failed.
    state.rates.reset();
    return;
  }

  const hasChanged = hadError || instanceFingerprint(status) !== instanceFingerprint(state.status);
  const wasKnown = state.status !== null;
  if (overview.time_ms !== state.overview?.time_ms) markFresh();
  state.rates.add(overview);
  state.cpu.add(overview);
  state.overview = overview;
  state.status = status;
  keepLabelsCurrent(hasChanged);
  if (hasChanged && wasKnown) {
    pollers.history.pollNow();
    pollers.tenants.pollNow();
    pollers.quotas.pollNow();
  }
}

/** Fetches the history of the chosen range. If no range has been chosen yet, the first answer decides. */
async function pollHistory() {
  const requested = state.range;
  const history = await fetchApi("history", { range: (requested ?? DEFAULT_RANGE).name });
  // The viewer may have chosen another range during the request.
  if (state.isPaused || state.range !== requested) return;

  state.historyError = history.error;
  if (!history.error) {
    state.range = requested ?? shortestRangeFor(history);
    state.timeline = new Timeline(history, state.range);
    if (state.heldTime !== null && state.heldTime < state.timeline.from) state.heldTime = null;
  } else if (history.httpStatus !== undefined && !state.pollError) {
    // The rest of the page is live, so old charts would pass for current ones.
    state.timeline = null;
  }
}

/** Counts the selected metric's labels again if the last count may no longer be true. */
function keepLabelsCurrent(hasInstanceChanged) {
  const metric = findMetric(state.status, state.selectedMetric);
  if (!metric) {
    selectMetric(defaultMetric(state.status)?.name ?? null);
    return;
  }
  // A count that is in progress may have begun before the change.
  if (state.isCountingLabels && !hasInstanceChanged) return;

  const counted = state.labels;
  const delayMs = RECOUNT_DELAY_MS + metric.series * RECOUNT_DELAY_PER_SERIES_MS;
  const isDue = counted?.series !== metric.series && Date.now() - counted?.receivedAt > delayMs;
  if (hasInstanceChanged || isDue) countLabels();
}

function selectMetric(name) {
  state.selectedMetric = name;
  state.labels = null;
  if (name !== null) countLabels();
}

async function countLabels() {
  const metric = state.selectedMetric;
  state.isCountingLabels = true;
  const labels = await fetchApi("labels", { metric, top: TOP_LABEL_VALUES });
  state.isCountingLabels = false;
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

  if (response.httpStatus === 400 && meter !== null) {
    // A reload of the conf has removed the selected meter.
    state.selectedMeter = null;
    pollers.tenants.pollNow();
  } else if (response.httpStatus === 400 || response.httpStatus === 404) {
    // The conf has no meter, or no `usage` block.
    state.tenants = null;
  } else if (!response.error || response.httpStatus === 503) {
    // A 503 says why the store cannot be read, which the card shows in place of a ranking.
    state.tenants = response;
  }
}

/** Fetches who is near a quota. The last answer stays only while the reader does not answer at all. */
async function pollQuotas() {
  const response = await fetchApi("quotas", { near: NEAR_QUOTA_PERCENT });
  if (!response.error || response.httpStatus !== undefined) state.quotas = response.quotas ?? null;
}
