// Turns the running totals of /api/v1/overview into rates, error ratios and latency quantiles, in the way
// that Prometheus's rate() and histogram_quantile() would.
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
/** The charts show at most this much history. */
const HISTORY_MS = 300_000;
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

/** Returns a map from the key of each route, upstream and server in `traffic` to its running totals. */
function totalsByKey(traffic) {
  const totals = new Map();
  for (const route of traffic.routes) {
    totals.set(routeKey(route), route);
  }
  for (const upstream of traffic.upstreams) {
    totals.set(upstreamKey(upstream), upstream);
    for (const server of upstream.servers) {
      totals.set(serverKey(upstream, server), server);
    }
  }
  return totals;
}

/**
 * Returns the increase from the totals `previous` to `current`. `previous` is undefined for a new row.
 *
 * A row adds up several series, and its totals fall when some of those series are removed. What the other
 * series gained meanwhile cannot be known, so a total that has fallen counts as having gained nothing.
 */
function increaseBetween(previous, current) {
  const increase = {};
  for (const field of COUNTER_FIELDS) {
    const difference = (current[field] ?? 0) - (previous?.[field] ?? 0);
    increase[field] = Math.max(difference, 0);
  }

  // Buckets are cumulative, so valid differences start at 0 or above and never go down.
  const buckets = (current.buckets ?? []).map((count, index) => count - (previous?.buckets[index] ?? 0));
  const hasFallen = buckets.some((count, index) => count < (buckets[index - 1] ?? 0));
  increase.buckets = hasFallen ? [] : buckets;
  return increase;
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
 * Estimates a quantile, such as 0.99, by linear interpolation within its bucket.
 *
 * `buckets` has a cumulative count for each of the upper `bounds`, and then the total. A quantile above the
 * last bound is reported as that bound. The result is NaN if there are no observations.
 */
function histogramQuantile(quantile, bounds, buckets) {
  const observations = buckets.at(-1) ?? 0;
  if (observations <= 0) return NaN;

  const rank = quantile * observations;
  const index = buckets.findIndex((count) => count >= rank);
  const lowerBound = bounds[index - 1] ?? 0;
  const upperBound = bounds[index] ?? lowerBound;
  const countBelow = buckets[index - 1] ?? 0;
  const countInBucket = buckets[index] - countBelow;
  return lowerBound + ((upperBound - lowerBound) * (rank - countBelow)) / countInBucket;
}

/** Takes each overview in turn, and keeps what is needed to show current stats and their history. */
class RateTracker {
  /**
   * The stats of all routes together at each overview, with its `time`, oldest first. An entry whose stats
   * are all NaN leaves a gap in the charts.
   */
  history = [];
  /** The upper bounds of the latency buckets, in seconds. */
  #bounds = [];
  /** The `time` and the `totals` by key of the latest overview, or null after a reset. */
  #previous = null;
  /**
   * The intervals between overviews that lie in the window: `{from, to, increases}`, with increases by key.
   */
  #intervals = [];
  /** The recent request rates of each route, by key, oldest first. */
  #sparklines = new Map();

  /** Forgets the latest overview, so that no rate is averaged over a time in which the page did not poll. */
  reset() {
    this.#previous = null;
  }

  /** Takes in a response of /api/v1/overview. */
  add(overview) {
    const { time_ms: time, traffic } = overview;
    if (!traffic) {
      this.reset();
      return;
    }
    const previous = this.#previous;
    // The server caches overviews, so the same one can arrive twice.
    if (time === previous?.time) return;

    const totals = totalsByKey(traffic);
    this.#previous = { time, totals };
    this.#bounds = traffic.bounds;

    // Time can jump either way, if the server's clock is set or the browser's machine sleeps.
    const isContinuous = previous !== null && time > previous.time && time < previous.time + HISTORY_MS;
    if (isContinuous) {
      this.#addInterval(previous, this.#previous, traffic.routes);
      this.#extendSparklines(traffic.routes);
    } else {
      this.#intervals = [];
    }

    this.history = this.history.filter((point) => point.time < time && point.time >= time - HISTORY_MS);
    this.history.push({ time, ...this.stats(ALL_ROUTES_KEY) });
  }

  /** Returns the recent request rates of the route `key`, oldest first. */
  sparkline(key) {
    return this.#sparklines.get(key) ?? [];
  }

  /**
   * Returns the stats of the row `key`. Rates are per second, latencies are in seconds, and a stat that
   * cannot be computed is NaN.
   */
  stats(key) {
    const seconds = sum(this.#intervals.map((interval) => interval.to - interval.from)) / 1000;
    const increase = sumIncreases(this.#intervals.flatMap((interval) => interval.increases.get(key) ?? []));
    // A route counts its failures in `server_errors`, and an upstream or a server counts them in `errors`.
    const failures = increase.server_errors + increase.errors;
    return {
      requestRate: increase.requests / seconds,
      sentBytesRate: increase.sent_bytes / seconds,
      clientErrorRatio: increase.client_errors / increase.requests,
      serverErrorRatio: failures / increase.requests,
      meanLatency: increase.seconds / increase.buckets.at(-1),
      p50: histogramQuantile(0.5, this.#bounds, increase.buckets),
      p90: histogramQuantile(0.9, this.#bounds, increase.buckets),
      p99: histogramQuantile(0.99, this.#bounds, increase.buckets),
    };
  }

  /** Records the increases between two overviews, and drops the intervals that have left the window. */
  #addInterval(previous, current, routes) {
    const increases = new Map();
    for (const [key, totals] of current.totals) {
      increases.set(key, increaseBetween(previous.totals.get(key), totals));
    }
    const routeIncreases = routes.map((route) => increases.get(routeKey(route)));
    increases.set(ALL_ROUTES_KEY, sumIncreases(routeIncreases));

    const windowStart = current.time - RATE_WINDOW_MS + WINDOW_TOLERANCE_MS;
    this.#intervals = this.#intervals.filter((interval) => interval.to > windowStart);
    this.#intervals.push({ from: previous.time, to: current.time, increases });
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
