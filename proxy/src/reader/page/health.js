// The zone, the workers and the store, and whatever of them needs attention.

const NEARLY_FULL = 0.9;
/** Of many faults of one kind, this many are named. */
const NAMED = 3;

const fillTone = (share) => (share >= NEARLY_FULL ? "red" : share >= 0.75 ? "amber" : "blue");
const fill = ({ zone }) => zone.used_bytes / zone.size_bytes;

function showZone({ status, overview: { errors } }) {
  const { zone, metrics } = status;
  const worst = errors.toSorted((a, b) => b.count - a.count).slice(0, NAMED);
  show("zone-note", zone.path);
  show("zone",
    readings(["full", percent(fill(status))], ["series", amount(sum(metrics.map(({ series }) => series)))]),
    bar(fill(status), fillTone(fill(status))),
    facts(
      ["Used", `${bytes(zone.used_bytes)} of ${bytes(zone.size_bytes)}`],
      ["Write errors", whole(sum(errors.map(({ count }) => count)))],
      ...worst.map(({ metric, reason, count }) => [`${metric}: ${reason}`, whole(count), "amber"]),
    ),
  );
}

function showWorkers({ status: { workers, draining, restarts }, overview: { connections } }) {
  const inRole = (role) => workers.filter((worker) => worker.role === role);
  const pids = (members) => members.map(({ pid }) => pid).join(", ");
  const { reading, writing, waiting } = connections;
  show("workers-note", counted(restarts, "restart"));
  show("workers",
    readings(
      ["writers", whole(inRole("writer").length)],
      ["readers", whole(inRole("reader").length)],
      ["connections", amount(reading + writing + waiting)],
    ),
    facts(
      ["Connections", `${whole(reading)} reading, ${whole(writing)} writing, ${whole(waiting)} waiting`],
      ["Writers", pids(inRole("writer"))],
      ["Readers", pids(inRole("reader"))],
      draining.length > 0 && ["Draining", pids(draining), "amber"],
    ),
  );
}

function showStore({ status: { store }, overview }) {
  const backlog = store.backlog_bytes / store.capacity_bytes;
  show("store-note", `namespace ${store.namespace}`);
  show("store",
    readings(
      [store.kind === "redis" ? "Redis" : "in memory", store.up ? "Up" : "Down", store.up ? "green" : "red"],
      ["backlog", bytes(store.backlog_bytes)],
    ),
    bar(backlog, fillTone(backlog)),
    facts(
      ["Journal", `${percent(backlog)} of ${bytes(store.capacity_bytes)}`],
      ["Last flush", store.flushed_through === null ? "never" : age((overview.time_ms - store.flushed_through) / 1000)],
      ["Sink", store.sink ?? "none"],
    ),
  );
}

/** Each is `[tone, text]`. No text has a number that moves, as a screen reader speaks every change. */
function faults({ status, overview, erring }) {
  const some = (names) => names.slice(0, NAMED).join(", ") + (names.length > NAMED ? " and more" : "");
  const down = (overview.traffic?.upstreams ?? []).flatMap(({ upstream, servers }) =>
    servers.filter(({ up }) => !up).map(({ server }) => `${server} of ${upstream}`),
  );
  const { up, error } = status.store;
  return [
    !up && ["red", `The store is down, and changes wait in the zone${error ? `: ${error}` : "."}`],
    fill(status) >= NEARLY_FULL && ["red", "The zone is nearly full. Raise its size, set expire, or drop a label."],
    !status.last_reload_successful && ["amber", "The last reload failed, so an older conf is running."],
    down.length > 0 && ["amber", `${down.length > 1 ? "Servers are" : "A server is"} down: ${some(down)}.`],
    erring.size > 0 && ["amber", `Writes are dropped or overflow: ${some([...erring.keys()].sort())}.`],
  ].filter(Boolean);
}
