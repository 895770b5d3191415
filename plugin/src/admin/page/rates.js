// Turns the running totals of /api/v1/overview into rates, error ratios and latency quantiles, in the way
// that Prometheus's rate() and histogram_quantile() would. These are the live figures. The charts are drawn
// from the reader's own history.
//
// Terms used here:
// - A "row" is a route, an upstream, one server of an upstream, or all routes together. Each has a key.
// - An "increase" is how much a row's counters and histogram buckets grew between two overviews.
// - "Stats" are a row's rates, ratios and quantiles over the last few seconds.
// - The "window" is those last few seconds. It has nothing to do with the windows of the store.

/** Stats cover the last this many milliseconds. */
const RATE_WINDOW_MS = 10_000;
/**
 * An interval between two overviews is dropped if it ends no more than this long after the window's start.
 * Polls are not evenly spaced. An interval that ends about 10 seconds ago would otherwise fall just inside
 * the window in some updates, and just outside it in others.
 */
const WINDOW_TOLERANCE_MS = 500;
/** No rate is taken between two overviews that are further apart than this. */
const MAX_INTERVAL_MS = 30_000;
/** The number of request rates in a route's sparkline. */
const SPARKLINE_POINTS = 60;
/**
 * The counters of the overview that stats are made from. A row that lacks one counts it as 0. `seconds` is
 * the sum of the requests' latencies.
 */
const COUNTER_FIELDS = ["requests", "errors", "client_errors", "server_errors", "sent_bytes", "seconds"];

const ALL_ROUTES_KEY = "all";

// Names may hold any character, so joining them with a separator could give two rows the same key. JSON
// cannot.
function routeKey(route) {
  return JSON.stringify(["route", route.host, route.route]);
}

function upstreamKey(upstream) {
  return JSON.stringify(["upstream", upstream.upstream]);
}

function serverKey(upstream, server) {
  return JSON.stringify(["server", upstream.upstream, server.server]);
}

function sum(numbers) {
  return numbers.reduce((total, number) => total + number, 0);
}

/**
 * Returns the increase from the totals `previous` to `current`. `previous` is undefined for a new row.
 *
 * A row adds up several series, and its totals fall when some of those series are removed. What the other
 * series gained meanwhile cannot be known, so the result is then null.
 */
function increaseBetween(previous, current) {
  const increase = {};
  for (const field of COUNTER_FIELDS) {
    increase[field] = (current[field] ?? 0) - (previous?.[field] ?? 0);
  }
  increase.buckets = (current.buckets ?? []).map((count, index) => count - (previous?.buckets?.[index] ?? 0));

  // Buckets are cumulative, so valid differences start at 0 or above and never go down.
  const hasBucketFallen = increase.buckets.some((count, index) => count < (increase.buckets[index - 1] ?? 0));
  // `seconds` is a sum of floats, which rounding alone can make fall.
  increase.seconds = Math.max(increase.seconds, 0);
  const hasCounterFallen = COUNTER_FIELDS.some((field) => increase[field] < 0);
  return hasBucketFallen || hasCounterFallen ? null : increase;
}

/** Returns a map from the key of each route, upstream and server in `traffic` to its running totals. */
function totalsByKey(traffic) {
  const totals = new Map();
  for (const route of traffic.routes) {
    totals.set(routeKey(route), route);
  }
  for (const upstream of traffic.upstreams) {
    // An upstream's counts fall when a reload removes a server, so `increasesByKey` takes them from the servers.
    totals.set(upstreamKey(upstream), { seconds: upstream.seconds, buckets: upstream.buckets });
    const durations = new Map(upstream.server_durations.map((entry) => [entry.server, entry]));
    for (const server of upstream.servers) {
      totals.set(serverKey(upstream, server), { ...server, ...durations.get(server.server) });
    }
  }
  return totals;
}

/** Returns each row's increase from one overview's `traffic` to the next, by key. An unknown one is null. */
function increasesByKey(previous, current) {
  const previousTotals = totalsByKey(previous);
  const increases = new Map();
  for (const [key, totals] of totalsByKey(current)) {
    increases.set(key, increaseBetween(previousTotals.get(key), totals));
  }

  const addUp = (keys) => {
    const parts = keys.map((key) => increases.get(key));
    return parts.includes(null) ? null : sumIncreases(parts);
  };
  for (const upstream of current.upstreams) {
    const latency = increases.get(upstreamKey(upstream));
    const servers = addUp(upstream.servers.map((server) => serverKey(upstream, server)));
    const increase = latency && servers && { ...servers, seconds: latency.seconds, buckets: latency.buckets };
    increases.set(upstreamKey(upstream), increase);
  }
  increases.set(ALL_ROUTES_KEY, addUp(current.routes.map(routeKey)));
  return increases;
}

/** Adds up a list of increases, counter by counter and bucket by bucket. */
function sumIncreases(increases) {
  const total = { buckets: [] };
  for (const field of COUNTER_FIELDS) {
    total[field] = sum(increases.map((increase) => increase[field]));
  }
  for (const increase of increases) {
    for (const [index, count] of increase.buckets.entries()) {
      total.buckets[index] = (total.buckets[index] ?? 0) + count;
    }
  }
  return total;
}

/**
 * Finds a quantile, such as 0.99. `buckets` has a cumulative count for each of the upper `bounds`, and then the
 * total.
 *
 * The result is `{seconds, relation}`. The first and the last bucket have only one bound, which is too little to
 * estimate from. A quantile in one of those is that bound, with the relation "≤" or ">". Any other is
 * interpolated within its bucket, and has the relation "≈". `seconds` is NaN if there are no observations.
 */
function histogramQuantile(quantile, bounds, buckets) {
  const observations = buckets.at(-1) ?? 0;
  if (observations <= 0 || bounds.length === 0) return { seconds: NaN, relation: "≈" };

  const rank = quantile * observations;
  const index = buckets.findIndex((count) => count >= rank);
  if (index === 0) return { seconds: bounds[0], relation: "≤" };
  if (index >= bounds.length) return { seconds: bounds.at(-1), relation: ">" };
  const fraction = (rank - buckets[index - 1]) / (buckets[index] - buckets[index - 1]);
  return { seconds: bounds[index - 1] + (bounds[index] - bounds[index - 1]) * fraction, relation: "≈" };
}

/**
 * Returns the stats of an increase that took `seconds`. Rates are per second, latencies are in seconds, and a
 * stat that cannot be computed is NaN.
 */
function statsOf(increase, seconds, bounds) {
  // A route counts its failures in `server_errors`, and an upstream or a server counts them in `errors`.
  const failures = increase.server_errors + (increase.errors ?? 0);
  return {
    requestRate: increase.requests / seconds,
    sentBytesRate: increase.sent_bytes / seconds,
    clientErrorRatio: increase.client_errors / increase.requests,
    serverErrorRatio: failures / increase.requests,
    meanLatency: increase.seconds / increase.buckets.at(-1),
    p50: histogramQuantile(0.5, bounds, increase.buckets),
    p90: histogramQuantile(0.9, bounds, increase.buckets),
    p99: histogramQuantile(0.99, bounds, increase.buckets),
  };
}

/** The stats of a time about which nothing is known. */
const UNKNOWN_STATS = statsOf(sumIncreases([]), 0, []);

/** Takes each overview in turn, and keeps what is needed to show current stats. */
class RateTracker {
  /** The latest overview, or null after a reset. */
  #previous = null;
  /**
   * The intervals between overviews that lie in the window: `{from, to, increases}`, with increases by key.
   */
  #intervals = [];
  /** The upper bounds of the latency buckets in `#intervals`, in seconds. */
  #bounds = [];
  /** The recent request rates of each route, by key, oldest first. */
  #sparklines = new Map();

  /** Forgets the latest overview, so that no rate is averaged over a time in which the page did not poll. */
  reset() {
    this.#previous = null;
  }

  /** Takes in a response of /api/v1/overview. */
  add(overview) {
    const previous = this.#previous;
    // The server caches overviews, so the same one can arrive twice.
    if (overview.time_ms === previous?.time_ms) return;
    this.#previous = overview.traffic ? overview : null;

    // Time can jump either way, if the server's clock is set or the browser's machine sleeps.
    const elapsedMs = overview.time_ms - previous?.time_ms;
    const isContinuous = elapsedMs > 0 && elapsedMs <= MAX_INTERVAL_MS;
    const hasSameBounds = String(overview.traffic?.bounds) === String(previous?.traffic.bounds);
    if (!isContinuous || !hasSameBounds) {
      this.#intervals = [];
      this.#sparklines.clear();
      return;
    }

    const windowStart = overview.time_ms - RATE_WINDOW_MS + WINDOW_TOLERANCE_MS;
    this.#intervals = this.#intervals.filter((interval) => interval.to > windowStart);
    const increases = increasesByKey(previous.traffic, overview.traffic);
    this.#intervals.push({ from: previous.time_ms, to: overview.time_ms, increases });
    this.#bounds = overview.traffic.bounds;
    this.#extendSparklines(overview.traffic.routes);
  }

  /** Returns the recent request rates of the route `key`, oldest first. */
  sparkline(key) {
    return this.#sparklines.get(key) ?? [];
  }

  /** Returns the stats of the row `key`, over the parts of the window for which its increase is known. */
  stats(key) {
    const known = this.#intervals.filter((interval) => interval.increases.get(key) !== null);
    const seconds = sum(known.map((interval) => interval.to - interval.from)) / 1000;
    // A row that did not exist yet in an interval gained nothing in that interval.
    const increase = sumIncreases(known.flatMap((interval) => interval.increases.get(key) ?? []));
    return statsOf(increase, seconds, this.#bounds);
  }

  /** Appends each route's current request rate to its sparkline, and forgets the routes that have gone. */
  #extendSparklines(routes) {
    const sparklines = new Map();
    for (const route of routes) {
      const key = routeKey(route);
      const rates = [...this.sparkline(key), this.stats(key).requestRate];
      sparklines.set(key, rates.slice(-SPARKLINE_POINTS));
    }
    this.#sparklines = sparklines;
  }
}
