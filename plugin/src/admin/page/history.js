// Turns a response of /api/v1/history into what the status page draws: a timeline.
//
// - A "point" of the response has the counts of one "step" of time. A step that has no point is a "gap": no
//   reader was recording then, so nothing is known about it.
// - "Stats" are rates, ratios and quantiles, which `statsOf` in rates.js works out from counts.
// - An "incident" is a stretch of time in which one route gave 5xx responses.
//
// Times are Unix milliseconds on the server's clock. An x is a percentage of a chart's width.

/** The ranges that the viewer can choose, shortest first, each with how often its history is fetched. */
const RANGES = [
  { name: "5m", label: "5 min", ms: 300_000, pollIntervalMs: 1000 },
  { name: "15m", label: "15 min", ms: 900_000, pollIntervalMs: 2000 },
  { name: "1h", label: "1 h", ms: 3_600_000, pollIntervalMs: 5000 },
  { name: "6h", label: "6 h", ms: 21_600_000, pollIntervalMs: 10_000 },
  { name: "24h", label: "24 h", ms: 86_400_000, pollIntervalMs: 10_000 },
];
/** The page opens on this range, or on a shorter one that holds all the history there is. */
const DEFAULT_RANGE = RANGES[2];

/** The newest step gets its point with the reader's next sample, so a gap at the end must be this long. */
const MIN_FINAL_GAP_MS = 6000;
/** An incident goes on if its route fails again within this time. */
const INCIDENT_PAUSE_MS = 60_000;

/** The words and the colour for each kind of event but a fault, which has its own. */
const EVENT_KINDS = {
  start: { text: "Started.", color: "blue" },
  reload: { text: "Reloaded the conf.", color: "blue" },
  upgrade: { text: "Upgraded the program.", color: "blue" },
  failed_reload: { text: "A reload or an upgrade failed.", color: "amber" },
  writer_restart: { text: "A writer failed, and was replaced.", color: "red" },
  reader_restart: { text: "A reader failed, and was replaced.", color: "red" },
};

function faultColor(fault) {
  return fault.severity === "error" ? "red" : "amber";
}

/** Returns the shortest range that holds all of `history`, which is a response for `DEFAULT_RANGE`. */
function shortestRangeFor(history) {
  const oldest = Math.min(history.time_ms, ...[...history.points, ...history.events].map((item) => item.time_ms));
  // The margin keeps the oldest point from leaving the chart as soon as the page has opened.
  const shorter = RANGES.find((range) => range.ms < DEFAULT_RANGE.ms && history.time_ms - oldest < range.ms * 0.8);
  return shorter ?? DEFAULT_RANGE;
}

class Timeline {
  /** What the charts draw, oldest first: `{time, stats}` for each point, and one without stats in each gap. */
  samples = [];
  /** The stretches of time that have no points: `{from, to}`. */
  gaps = [];
  /** The points of the response. */
  #points;
  #stepMs;

  /** `history` is the response for `range`, which is one of `RANGES`. */
  constructor(history, range) {
    this.range = range;
    this.to = history.time_ms;
    this.from = Math.max(history.from_ms, this.to - range.ms);
    this.#points = history.points;
    this.#stepMs = history.step_ms;

    let coveredUntil = this.from;
    for (const point of history.points) {
      if (point.time_ms > coveredUntil) this.#addGap(coveredUntil, point.time_ms);
      this.samples.push(this.#sampleOf(point));
      coveredUntil = point.time_ms + history.step_ms;
    }
    if (this.to - coveredUntil > MIN_FINAL_GAP_MS) this.#addGap(coveredUntil, this.to);

    /** The events, oldest first: `{from, to, text, color, isFault, kind}`. */
    this.events = history.events.map(describeEvent);
    /** The incidents: `{from, to, host, route, count}`. */
    this.incidents = findIncidents(history);
    this.requestCount = sum(history.points.map((point) => point.requests));
    this.failureCount = sum(history.points.map((point) => point.server_errors));
    /** Maps the key of each route that has failed to its number of 5xx responses. */
    this.failuresByRoute = new Map();
    for (const incident of this.incidents) {
      const key = routeKey(incident);
      this.failuresByRoute.set(key, (this.failuresByRoute.get(key) ?? 0) + incident.count);
    }
    /** False if so many routes failed at once that the history could not name them all. */
    this.namesEveryFailure = sum([...this.failuresByRoute.values()]) >= this.failureCount;
  }

  xPosition(time) {
    return Math.min(Math.max((100 * (time - this.from)) / (this.to - this.from), 0), 100);
  }

  timeAt(x) {
    return this.from + ((this.to - this.from) * Math.min(Math.max(x, 0), 100)) / 100;
  }

  /** Returns what is known about the step that `time` is in: `{time, from, stats, point, events}`. */
  readingAt(time) {
    const from = Math.floor(time / this.#stepMs) * this.#stepMs;
    const point = this.#points.find((candidate) => candidate.time_ms === from);
    const sample = point ? this.#sampleOf(point) : { time, stats: UNKNOWN_STATS };
    const events = this.events.filter((event) => event.from < from + this.#stepMs && event.to >= from);
    return { ...sample, from, point, events };
  }

  /** A point is drawn in the middle of its step, or at the right edge while its step is in progress. */
  #sampleOf(point) {
    const isInProgress = point.time_ms + this.#stepMs > this.to;
    const time = isInProgress ? this.to : point.time_ms + this.#stepMs / 2;
    return { time, stats: statsOf(point, point.covered_ms / 1000, point.bounds) };
  }

  #addGap(from, to) {
    this.gaps.push({ from, to });
    this.samples.push({ time: from, stats: UNKNOWN_STATS });
  }
}

function describeEvent({ kind, time_ms: from, end_ms: to, fault }) {
  if (fault) return { kind: fault.kind, from, to, text: fault.summary, color: faultColor(fault), isFault: true };
  return { kind, from, to, ...(EVENT_KINDS[kind] ?? { text: kind, color: "muted" }), isFault: false };
}

function findIncidents(history) {
  const incidents = [];
  const latestByRoute = new Map();
  for (const point of history.points) {
    for (const { host, route, server_errors: count } of point.failing_routes) {
      const key = routeKey({ host, route });
      let incident = latestByRoute.get(key);
      if (!incident || point.time_ms - incident.to > INCIDENT_PAUSE_MS) {
        incident = { from: point.time_ms, host, route, count: 0 };
        latestByRoute.set(key, incident);
        incidents.push(incident);
      }
      incident.to = Math.min(point.time_ms + history.step_ms, history.time_ms);
      incident.count += count;
    }
  }
  return incidents;
}
