// Drawing in SVG. Everything is placed in percent, so nothing is measured or redrawn on a resize.

/** A chart starts this wide, and widens as the history grows. */
const LEAST_SPAN_MS = 60_000;

/** The least round number, at or above `value`, whose half is round too. */
function ceiling(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return power * [1, 2, 3, 4, 6, 8, 10].find((step) => step * power >= value * 0.999999);
}

/** `points` are `[x, y]` from 0 to 100, and a `y` of NaN leaves a gap. */
function curves(points, tone) {
  const runs = [[]];
  for (const [x, y] of points) {
    if (Number.isFinite(y)) runs.at(-1).push([x.toFixed(2), y.toFixed(2)]);
    else runs.push([]);
  }
  const path = (spell) => runs.filter((run) => run.length > 0).map(spell).join("");
  const line = (run) => `M${run[0]}L${run.join(" ")}`;
  return svg("g", { class: tone },
    svg("path", { class: "area", d: path((run) => `${line(run)}V100H${run[0][0]}Z`) }),
    svg("path", { class: "curve", d: path(line) }),
  );
}

const STRETCHED = { viewBox: "0 0 100 100", preserveAspectRatio: "none" };

function trend(rates) {
  const top = Math.max(...rates) || 1;
  const point = (rate, index) => [100 - (100 * (rates.length - 1 - index)) / (TREND - 1), 100 - (100 * rate) / top];
  return svg("svg", { class: "trend", "aria-hidden": true, ...STRETCHED }, curves(rates.map(point), "blue"));
}

function bar(share, tone = "blue") {
  const width = share > 0 ? Math.min(Math.max(share * 100, 1), 100) : 0;
  return svg("svg", { class: `bar ${tone}`, "aria-hidden": true },
    svg("rect", { width: `${width}%`, height: "100%", rx: 3 }),
  );
}

/** Where the points of `history` lie, and which is nearest to `pointer`. Both are from 0 to 100. */
function timeline(history, pointer) {
  const last = history.at(-1);
  const span = Math.max(last.time - history[0].time, LEAST_SPAN_MS);
  const x = ({ time }) => 100 - (100 * (last.time - time)) / span;
  const nearer = (a, b) => (Math.abs(x(a) - pointer) < Math.abs(x(b) - pointer) ? a : b);
  const isPointed = pointer !== null;
  return { history, span, x, isPointed, chosen: isPointed ? history.reduce(nearer) : last };
}

/** Each of `lines` is a field of a reading, with its name and tone. The scale reaches at least to `least`. */
function plot({ history, span, x, isPointed, chosen }, { title, lines, format, least }) {
  const values = lines.flatMap(({ field }) => history.map((point) => point[field])).filter(Number.isFinite);
  const top = ceiling(Math.max(least, ...values));
  const y = (value) => 100 - (100 * value) / top;
  const at = `${x(chosen)}%`;
  return svg("svg", { class: "plot", role: "img", "aria-label": `${title} since ${age(span / 1000)}` },
    [0, top / 2, top].map((value) => [
      svg("line", { x2: "100%", y1: `${y(value)}%`, y2: `${y(value)}%` }),
      svg("text", { x: "100%", dx: 9, y: `${y(value)}%`, dy: 4 }, value ? format(value) : "0"),
    ]),
    svg("text", { y: "100%", dy: 17 }, age(span / 1000)),
    svg("text", { x: "100%", y: "100%", dy: 17, "text-anchor": "end" }, "now"),
    svg("svg", STRETCHED,
      lines.toReversed().map(({ field, tone }) => curves(history.map((point) => [x(point), y(point[field])]), tone)),
    ),
    isPointed && svg("line", { class: "cursor", x1: at, x2: at, y2: "100%" }),
    lines.map(({ field, tone }) =>
      Number.isFinite(chosen[field]) && svg("circle", { class: tone, cx: at, cy: `${y(chosen[field])}%`, r: 3.5 }),
    ),
  );
}
