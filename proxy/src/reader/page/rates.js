// From the overview's running totals to rates and quantiles, as Prometheus would work them out.

/** Rates are over this long. */
const WINDOW_MS = 10_000;
const HISTORY_MS = 300_000;
/** How many rates a row's trend has. */
const TREND = 60;
const COUNTERS = ["requests", "errors", "client_errors", "server_errors", "sent_bytes", "seconds"];

const routeKey = ({ host, route }) => JSON.stringify(["route", host, route]);
const upstreamKey = ({ upstream }) => JSON.stringify(["upstream", upstream]);
const serverKey = ({ upstream }, { server }) => JSON.stringify(["server", upstream, server]);
const ALL = "all";

const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);

function totalsOf({ routes, upstreams }) {
  return new Map([
    ...routes.map((route) => [routeKey(route), route]),
    ...upstreams.map((upstream) => [upstreamKey(upstream), upstream]),
    ...upstreams.flatMap((upstream) => upstream.servers.map((each) => [serverKey(upstream, each), each])),
  ]);
}

/** A row adds up several series, so after a fall there is no telling what it gained. That counts as nothing. */
function gain(now, before) {
  const gained = Object.fromEntries(
    COUNTERS.map((name) => [name, Math.max((now[name] ?? 0) - (before?.[name] ?? 0), 0)]),
  );
  const buckets = (now.buckets ?? []).map((count, index) => count - (before?.buckets[index] ?? 0));
  const hasFallen = buckets.some((count, index) => count < (buckets[index - 1] ?? 0));
  return { ...gained, buckets: hasFallen ? [] : buckets };
}

function together(gains) {
  const total = Object.fromEntries(COUNTERS.map((name) => [name, sum(gains.map((each) => each[name]))]));
  const buckets = [];
  for (const each of gains) {
    each.buckets.forEach((count, index) => (buckets[index] = (buckets[index] ?? 0) + count));
  }
  return { ...total, buckets };
}

/** Interpolates within a bucket. What lies above the last bound reads as that bound. */
function quantile(share, bounds, buckets) {
  const rank = share * buckets.at(-1);
  if (!(rank > 0)) return NaN;
  const index = buckets.findIndex((count) => count >= rank);
  const [floor, below] = [bounds[index - 1] ?? 0, buckets[index - 1] ?? 0];
  return floor + (((bounds[index] ?? floor) - floor) * (rank - below)) / (buckets[index] - below);
}

class Rates {
  /** The readings of all traffic, oldest first. One that is all NaN breaks the lines. */
  history = [];
  #bounds = [];
  #last = null;
  /** What each row gained between two overviews. */
  #steps = [];
  #trends = new Map();

  /** Starts afresh, so that no rate is an average over a time when nobody looked. */
  interrupt() {
    this.#last = null;
  }

  add({ time_ms: time, traffic }) {
    if (!traffic) return this.interrupt();
    if (time === this.#last?.time) return;
    const [last, totals] = [this.#last, totalsOf(traffic)];
    this.#last = { time, totals };
    this.#bounds = traffic.bounds;
    this.#steps = this.#steps.filter((step) => step.to > time - WINDOW_MS + 500);
    // The reader's clock may have stepped, or this machine slept.
    if (last && time > last.time && time < last.time + HISTORY_MS) {
      const gains = new Map([...totals].map(([key, now]) => [key, gain(now, last.totals.get(key))]));
      gains.set(ALL, together(traffic.routes.map((route) => gains.get(routeKey(route)))));
      this.#steps.push({ from: last.time, to: time, gains });
      const longer = (key) => [...this.trend(key).slice(1 - TREND), this.reading(key).rate];
      this.#trends = new Map(traffic.routes.map(routeKey).map((key) => [key, longer(key)]));
    } else {
      this.#steps = [];
    }
    this.history = this.history.filter((point) => point.time < time && point.time >= time - HISTORY_MS);
    this.history.push({ time, ...this.reading(ALL) });
  }

  trend(key) {
    return this.#trends.get(key) ?? [];
  }

  reading(key) {
    const seconds = sum(this.#steps.map(({ from, to }) => to - from)) / 1000;
    const gained = together(this.#steps.flatMap((step) => step.gains.get(key) ?? []));
    const [p50, p90, p99] = [0.5, 0.9, 0.99].map((share) => quantile(share, this.#bounds, gained.buckets));
    return {
      rate: gained.requests / seconds,
      sent: gained.sent_bytes / seconds,
      refused: gained.client_errors / gained.requests,
      failed: (gained.server_errors + gained.errors) / gained.requests,
      mean: gained.seconds / gained.buckets.at(-1),
      p50,
      p90,
      p99,
    };
  }
}
