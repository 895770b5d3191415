// The status page's cards about the instance itself, and the alerts at the top of the page.
//
// - The "zone" is the shared-memory file that holds the metrics.
// - The "workers" are the processes: writers proxy requests, and readers serve scrapes and this page.
//   A "draining" worker is on its way out, and is finishing the requests that it has.
// - The "store" is memory or Redis. Changes wait in the zone's "journal" until they are flushed to the
//   store. The "backlog" is the size of those changes.
//
// `state` is the page's state, which main.js defines.

/**
 * The fill ratios at which a bar turns amber and red. A zone whose bar is red also raises an alert.
 */
const FILL_WARNING = 0.75;
const FILL_CRITICAL = 0.9;

/** When there are many problems of one kind, only this many are named. */
const MAX_NAMED_PROBLEMS = 3;

/** Draws a bar whose colour warns as it fills. */
function fillBar(ratio) {
  if (ratio >= FILL_CRITICAL) return bar(ratio, "red");
  if (ratio >= FILL_WARNING) return bar(ratio, "amber");
  return bar(ratio, "blue");
}

function zoneFillRatio(zone) {
  return zone.used_bytes / zone.size_bytes;
}

function renderZone(state) {
  const { zone, metrics } = state.status;
  const writeErrors = state.overview.errors;
  const fillRatio = zoneFillRatio(zone);
  const seriesCount = sum(metrics.map((metric) => metric.series));

  const details = [
    { name: "Used", text: `${formatBytes(zone.used_bytes)} of ${formatBytes(zone.size_bytes)}` },
    { name: "Write errors", text: formatInteger(sum(writeErrors.map((error) => error.count))) },
  ];
  const mostFrequentErrors = writeErrors.toSorted((a, b) => b.count - a.count).slice(0, MAX_NAMED_PROBLEMS);
  for (const { metric, reason, count } of mostFrequentErrors) {
    details.push({ name: `${metric}: ${reason}`, text: formatInteger(count), color: "amber" });
  }

  setContent("zone-note", zone.path);
  setContent("zone",
    keyFigures([
      { name: "full", text: formatPercent(fillRatio) },
      { name: "series", text: formatNumber(seriesCount) },
    ]),
    fillBar(fillRatio),
    detailList(details),
  );
}

function listPids(workers) {
  return workers.map((worker) => worker.pid).join(", ");
}

function renderWorkers(state) {
  const { workers, draining, restarts } = state.status;
  const { reading, writing, waiting } = state.overview.connections;
  const writers = workers.filter((worker) => worker.role === "writer");
  const readers = workers.filter((worker) => worker.role === "reader");

  const connectionStates =
    `${formatInteger(reading)} reading, ${formatInteger(writing)} writing, ${formatInteger(waiting)} waiting`;
  const details = [
    { name: "Connections", text: connectionStates },
    { name: "Writers", text: listPids(writers) },
    { name: "Readers", text: listPids(readers) },
  ];
  if (draining.length > 0) {
    details.push({ name: "Draining", text: listPids(draining), color: "amber" });
  }

  setContent("workers-note", formatCount(restarts, "restart"));
  setContent("workers",
    keyFigures([
      { name: "writers", text: formatInteger(writers.length) },
      { name: "readers", text: formatInteger(readers.length) },
      { name: "connections", text: formatNumber(reading + writing + waiting) },
    ]),
    detailList(details),
  );
}

function renderStore(state) {
  const { store } = state.status;
  const journalFillRatio = store.backlog_bytes / store.capacity_bytes;
  // The age is measured on the server's clock, because the browser's clock may differ from it.
  const lastFlush = store.flushed_through === null
    ? "never"
    : formatAge((state.overview.time_ms - store.flushed_through) / 1000);

  setContent("store-note", `namespace ${store.namespace}`);
  setContent("store",
    keyFigures([
      {
        name: store.kind === "redis" ? "Redis" : "in memory",
        text: store.up ? "Up" : "Down",
        color: store.up ? "green" : "red",
      },
      { name: "backlog", text: formatBytes(store.backlog_bytes) },
    ]),
    fillBar(journalFillRatio),
    detailList([
      { name: "Journal", text: `${formatPercent(journalFillRatio)} of ${formatBytes(store.capacity_bytes)}` },
      { name: "Last flush", text: lastFlush },
      { name: "Sink", text: store.sink ?? "none" },
    ]),
  );
}

/** Joins the first few of `names` with commas, and says if there are more. */
function listFirstFew(names) {
  const listed = names.slice(0, MAX_NAMED_PROBLEMS).join(", ");
  return names.length > MAX_NAMED_PROBLEMS ? `${listed} and more` : listed;
}

/** Names each upstream server that is down, as "SERVER of UPSTREAM". */
function downServers(overview) {
  const names = [];
  for (const upstream of overview.traffic?.upstreams ?? []) {
    for (const server of upstream.servers) {
      if (!server.up) names.push(`${server.server} of ${upstream.upstream}`);
    }
  }
  return names;
}

/**
 * Lists the problems that need attention, each as `{color, text}`.
 *
 * A screen reader speaks an alert again whenever its text changes, so no text has a number that keeps moving.
 */
function healthAlerts(state) {
  const { store, zone, last_reload_successful: lastReloadSuccessful } = state.status;
  const alerts = [];
  if (!store.up) {
    const ending = store.error ? `: ${store.error}` : ".";
    alerts.push({ color: "red", text: `The store is down, and changes wait in the zone${ending}` });
  }
  for (const warning of store.warnings) {
    alerts.push({ color: "red", text: warning });
  }
  if (store.missing_instances.length > 0) {
    const names = listFirstFew(store.missing_instances);
    alerts.push({ color: "amber", text: `Do not invoice yet. The usage ledger lacks expected hosts: ${names}.` });
  }
  if (zoneFillRatio(zone) >= FILL_CRITICAL) {
    alerts.push({ color: "red", text: "The zone is nearly full. Raise its size, set expire, or drop a label." });
  }
  if (!lastReloadSuccessful) {
    alerts.push({ color: "amber", text: "The last reload failed, so an older conf is running." });
  }
  if (state.logLinesDroppedAt !== null) {
    alerts.push({ color: "amber", text: "Log lines are being dropped, because a log is blocked, slow or full." });
  }
  const servers = downServers(state.overview);
  if (servers.length > 0) {
    const subject = servers.length > 1 ? "Servers are" : "A server is";
    alerts.push({ color: "amber", text: `${subject} down: ${listFirstFew(servers)}.` });
  }
  // The keys are "METRIC (REASON)" for each write error whose count has risen recently. A write
  // "overflows" if there is no room for its own series, and so it goes to the metric's overflow series.
  if (state.recentWriteErrors.size > 0) {
    const names = [...state.recentWriteErrors.keys()].sort();
    alerts.push({ color: "amber", text: `Writes are dropped or overflow: ${listFirstFew(names)}.` });
  }
  return alerts;
}
