// The status page's cards about the instance itself.
//
// - The "zone" is the shared-memory file that holds the metrics.
// - The "workers" are the processes: writers proxy requests, and readers serve scrapes and this page.
//   A "draining" worker is on its way out, and is finishing the requests that it has.
// - The "store" is memory or Redis. Changes wait in the zone's "journal" until they are flushed to the
//   store. The "backlog" is the size of those changes.
//
// `state` is the page's state, which main.js defines.

/** The fill ratios at which a bar turns amber and red. */
const FILL_WARNING = 0.75;
const FILL_CRITICAL = 0.9;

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
    { name: "Write errors, ever", text: formatInteger(sum(writeErrors.map((error) => error.count))) },
  ];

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
    { name: "Accepted, ever", text: formatInteger(state.overview.accepted_connections) },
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
  const { store, faults } = state.status;
  const isSinkFailing = faults.some((fault) => fault.kind === "sink_failing");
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
      isSinkFailing
        ? { name: "Sink", text: `${store.sink}, failing`, color: "red" }
        : { name: "Sink", text: store.sink ?? "none" },
    ]),
  );
}
