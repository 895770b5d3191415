// Asking the reader, and keeping what the cards are drawn from.

const POLL_MS = 1000;
const TENANTS_MS = 10_000;
const PATIENCE_MS = 15_000;
/** A write error stays among the faults for this long after its count last rose. */
const ERRING_MS = 30_000;

// This keeps any prefix that the page is served under, and drops credentials, which `fetch` refuses.
const base = location.origin + location.pathname.replace(/\/?$/, "/");

const state = {
  overview: null,
  status: null,
  rates: new Rates(),
  /** When each kind of write error was last seen to rise. */
  erring: new Map(),
  /** Why the last poll failed. */
  failure: null,
  isPaused: false,
  metric: null,
  labels: null,
  meter: null,
  tenants: null,
  /** How far across a chart the pointer is, from 0 to 100. */
  pointer: null,
  unfolded: new Set(),
};

/** Gives the answer, or `{error, code}`. */
async function ask(route, parameters = {}) {
  const query = new URLSearchParams(Object.entries(parameters).filter(([, value]) => value !== null));
  const url = `${base}api/v1/${route}?${query}`;
  const response = await fetch(url, { signal: AbortSignal.timeout(PATIENCE_MS) }).catch(() => null);
  const answer = await response?.json().catch(() => null);
  if (response?.ok && answer) return answer;
  const code = response?.status;
  if (code === 401) return { code, error: "The reader no longer takes these credentials. Reload to sign in." };
  return { code, error: answer?.error ? `The reader says: ${answer.error}.` : "The reader does not answer." };
}

async function poll() {
  // One after the other, these share a walk of the zone.
  const overview = await ask("overview");
  const status = overview.error ? overview : await ask("status", { recent: true });
  if (state.isPaused) return;
  state.failure = status.error;
  if (state.failure) return state.rates.interrupt();
  noteErrors(overview);
  state.rates.add(overview);
  const isFirst = !state.status;
  Object.assign(state, { overview, status });
  if (isFirst) {
    askLabels(firstMetric(status)?.name);
    repeat(askTenants, TENANTS_MS);
  }
}

function noteErrors({ time_ms: now, errors }) {
  const nameOf = ({ metric, reason }) => `${metric} (${reason})`;
  const before = new Map((state.overview?.errors ?? errors).map((each) => [nameOf(each), each.count]));
  for (const each of errors) {
    if (each.count > (before.get(nameOf(each)) ?? 0)) state.erring.set(nameOf(each), now);
  }
  state.erring = new Map([...state.erring].filter(([, rose]) => Math.abs(now - rose) < ERRING_MS));
}

async function askLabels(metric) {
  Object.assign(state, { metric, labels: null });
  const labels = await ask("labels", { metric, top: 5 });
  if (state.metric === metric) state.labels = { ...labels, time: Date.now() };
  draw();
}

async function askTenants() {
  const { meter } = state;
  const tenants = await ask("tenants", { by: meter });
  if (state.meter !== meter) return;
  // A reload may have taken the meter away, or the whole `usage` block.
  if (tenants.code === 400) state.meter = null;
  if (tenants.code === 404) state.tenants = null;
  else if (!tenants.error || tenants.code === 503) state.tenants = tenants;
}

function draw() {
  const { status, failure, isPaused } = state;
  const [tone, link] = isPaused ? ["quiet", "Paused"] : failure ? ["red", "Reconnecting"] : ["green", "Live"];
  show("link", dot(tone), link);
  show("pause", isPaused ? "Resume" : "Pause");
  const since = status ? ` This is how it stood at ${clock(state.overview.time_ms)}.` : "";
  const alerts = failure ? [["red", failure + since]] : status ? faults(state) : [];
  show("alerts", alerts.map(([tone, text]) => html("p", { class: `alert ${tone}` }, text)));
  if (!status) return;

  const main = document.querySelector("main");
  main.hidden = false;
  main.classList.toggle("stale", Boolean(failure));
  document.title = `${status.store.instance} · shmeter`;
  show("instance", status.store.instance);
  show("footer",
    html("span", {}, `shmeter ${status.version}`),
    html("a", { href: `${base}metrics` }, "Metrics"),
    html("a", { href: `${base}api/v1/openapi.json` }, "API"),
  );
  for (const card of [showTraffic, showMetrics, showLabels, showTenants, showZone, showWorkers, showStore]) {
    card(state);
  }
}

/** Does `work` over and over, but only while somebody looks. */
async function repeat(work, pause) {
  for (;;) {
    if (!document.hidden && !state.isPaused) await work().then(draw).catch(reportError);
    await new Promise((resume) => setTimeout(resume, pause));
  }
}

document.addEventListener("visibilitychange", () => state.rates.interrupt());

document.addEventListener("click", ({ target }) => {
  const button = target.closest("button");
  if (!button) return;
  const { metric, fold } = button.dataset;
  if (metric) askLabels(metric);
  if (fold && !state.unfolded.delete(fold)) state.unfolded.add(fold);
  if (button.id === "pause") {
    state.isPaused = !state.isPaused;
    state.rates.interrupt();
  }
  draw();
  if (metric) byId("labels").firstChild.scrollIntoView({ block: "nearest" });
});

byId("meter").addEventListener("change", ({ target }) => {
  state.meter = target.value;
  askTenants().then(draw);
});

for (const type of ["pointermove", "pointerleave"]) {
  byId("charts").addEventListener(type, ({ target, clientX }) => {
    const box = target.closest(".plot")?.getBoundingClientRect();
    state.pointer = box ? (100 * (clientX - box.left)) / box.width : null;
    const { traffic } = state.overview;
    if (traffic) showCharts(traffic, timeline(state.rates.history, state.pointer));
  });
}

repeat(poll, POLL_MS);
