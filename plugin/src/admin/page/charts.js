// Draws the status page's line charts, sparklines and bars as SVG.
//
// Positions are percentages of a drawing's size, from 0 to 100, and y grows downwards. The browser scales
// the drawings, so nothing has to be measured or redrawn when the window is resized.
//
// A "color" is the name of one of the colour classes in style.css, such as "blue".
//
// The page's scripts are joined into one module. `svg` comes from dom.js, and `formatTimeOfDay` from format.js.

/** The attributes that stretch an SVG's coordinates of 0 to 100 over its whole box. */
const STRETCH_TO_FIT = { viewBox: "0 0 100 100", preserveAspectRatio: "none" };

/**
 * Rounds `value` up to 1, 2, 3, 4, 6 or 8 times a power of ten. Half of such a number also makes a short
 * label, for the grid line in the middle of the axis.
 */
function roundAxisMaximum(value) {
  const powerOfTen = 10 ** Math.floor(Math.log10(value));
  // The tolerance keeps a floating-point error from pushing a round value up to the next step.
  const factor = [1, 2, 3, 4, 6, 8, 10].find((step) => step * powerOfTen >= value * 0.999999);
  return factor * powerOfTen;
}

/** Returns the y of `value` on an axis that runs from 0 at the bottom to `maximum` at the top. */
function yPosition(value, maximum) {
  return 100 - (100 * value) / maximum;
}

/** Splits `points` into unbroken runs, leaving out each point whose `y` is NaN. */
function splitAtGaps(points) {
  const runs = [[]];
  for (const point of points) {
    if (Number.isFinite(point.y)) {
      runs.at(-1).push(point);
    } else {
      runs.push([]);
    }
  }
  return runs.filter((run) => run.length > 0);
}

/**
 * Draws a line through `points`, which are `{x, y}`. A NaN leaves a gap. `style` is "area" to shade the area
 * under the line, "dashed" or "plain".
 */
function curve(points, color, style) {
  let linePath = "";
  let areaPath = "";
  let dotPath = "";
  for (const run of splitAtGaps(points)) {
    const coordinates = run.map(({ x, y }) => `${x.toFixed(2)},${y.toFixed(2)}`);
    const line = `M${coordinates[0]}L${coordinates.join(" ")}`;
    if (run.length === 1) {
      // A line of no length has round ends, and so is drawn as a dot.
      dotPath += line;
    } else {
      linePath += line;
      // The area follows the line, drops to the bottom edge, and returns along that edge.
      areaPath += `${line}V100H${run[0].x.toFixed(2)}Z`;
    }
  }
  return svg("g", { class: color },
    style === "area" && svg("path", { class: "area", d: areaPath }),
    svg("path", { class: `curve ${style === "dashed" ? "dashed" : "solid"}`, d: linePath }),
    svg("path", { class: "curve dots", d: dotPath }),
  );
}

/**
 * Draws a small chart of `rates` without axes. The newest rate is at the right edge.
 */
function sparkline(rates) {
  // If all the rates are 0, a maximum of 1 avoids dividing by zero.
  const maximum = Math.max(0, ...rates.filter(Number.isFinite)) || 1;
  const points = rates.map((rate, index) => {
    const stepsBeforeNewest = rates.length - 1 - index;
    return { x: 100 - (100 * stepsBeforeNewest) / Math.max(rates.length - 1, 1), y: yPosition(rate, maximum) };
  });
  return svg("svg", { class: "sparkline", "aria-hidden": true, ...STRETCH_TO_FIT }, curve(points, "blue", "area"));
}

/**
 * Draws a horizontal bar that is filled to `ratio`. A ratio above zero fills at least 1%, to stay visible.
 */
function bar(ratio, color = "blue") {
  const width = ratio > 0 ? Math.min(Math.max(ratio * 100, 1), 100) : 0;
  return svg("svg", { class: `bar ${color}`, "aria-hidden": true },
    svg("rect", { width: `${width}%`, height: "100%", rx: 3 }),
  );
}

/** Draws the horizontal grid lines with their labels, and the labels of the time axis. */
function chartAxes(timeline, maximum, format) {
  // Each `dx` and `dy` is in pixels, and moves a label into the margin or level with its grid line.
  const gridLines = [0, maximum / 2, maximum].map((value) => {
    const y = `${yPosition(value, maximum)}%`;
    return [
      svg("line", { x2: "100%", y1: y, y2: y }),
      svg("text", { x: "100%", dx: 9, y, dy: 4 }, value === 0 ? "0" : format(value)),
    ];
  });
  const timeLabels = [[0, "start"], [50, "middle"], [100, "end"]].map(([x, anchor]) => {
    const hoursAndMinutes = formatTimeOfDay(timeline.timeAt(x)).slice(0, 5);
    return svg("text", { x: `${x}%`, y: "100%", dy: 17, "text-anchor": anchor }, hoursAndMinutes);
  });
  return [gridLines, timeLabels];
}

/** Returns the attributes that stretch a rectangle from one time to another, and keep it wide enough to see. */
function timeSpan(timeline, from, to) {
  const left = timeline.xPosition(from);
  return { x: `${left}%`, width: `${Math.max(timeline.xPosition(to) - left, 0.6)}%` };
}

/** Shades each time for which the history has no data. */
function chartGaps(timeline) {
  return timeline.gaps.map(({ from, to }) => {
    const isWide = timeline.xPosition(to) - timeline.xPosition(from) > 20;
    const middle = `${timeline.xPosition((from + to) / 2)}%`;
    return [
      svg("rect", { class: "gap", ...timeSpan(timeline, from, to), height: "100%" }),
      isWide && svg("text", { x: middle, y: "30%", "text-anchor": "middle" }, "no data"),
    ];
  });
}

/** Marks each fault with a strip above the chart, and each other event with a line across it. */
function chartMarks(timeline) {
  return timeline.events.map(({ from, to, color, text, isFault }) => {
    const x = `${timeline.xPosition(from)}%`;
    const drawing = isFault
      ? svg("rect", { ...timeSpan(timeline, from, to), y: -7, height: 4, rx: 1 })
      : [svg("line", { x1: x, x2: x, y1: -5, y2: "100%" }), svg("circle", { cx: x, cy: -5, r: 3.5 })];
    return svg("g", { class: `mark ${color}` }, svg("title", {}, `${formatTime(from)} ${text}`), drawing);
  });
}

/** Draws one of a chart's lines. Where its value is only a bound, the line is dashed. */
function chartLine(timeline, line, maximum) {
  const pointsWhere = (isIncluded) => timeline.samples.map(({ time, stats }) => ({
    x: timeline.xPosition(time),
    y: isIncluded(stats) ? yPosition(line.value(stats), maximum) : NaN,
  }));
  if (!line.isBound) return curve(pointsWhere(() => true), line.color, "area");
  return [
    curve(pointsWhere(() => true), line.color, "dashed"),
    curve(pointsWhere((stats) => !line.isBound(stats)), line.color, "plain"),
  ];
}

/**
 * Draws a line chart of a `Timeline`, which history.js defines. `reading` is the part of the timeline that the
 * viewer has chosen, or null. `chart` has these fields:
 *
 * - `title` names the chart for screen readers.
 * - `lines` has a `{color, value, isBound}` for each line. The last two are functions of a sample's stats, and
 *   `isBound` is optional.
 * - `format` turns a value into the text of an axis label.
 * - `minAxisMaximum` is the value that the y axis reaches even if all the points are lower.
 */
function lineChart(timeline, chart, reading) {
  const values = chart.lines.flatMap((line) => timeline.samples.map(({ stats }) => line.value(stats)));
  const maximum = roundAxisMaximum(Math.max(chart.minAxisMaximum, ...values.filter(Number.isFinite)));

  let cursor = null;
  if (reading) {
    const x = `${timeline.xPosition(reading.time)}%`;
    const linesWithValue = chart.lines.filter((line) => Number.isFinite(line.value(reading.stats)));
    const dots = linesWithValue.map(({ color, value }) =>
      svg("circle", { class: color, cx: x, cy: `${yPosition(value(reading.stats), maximum)}%`, r: 3.5 }),
    );
    cursor = [svg("line", { class: "cursor", x1: x, x2: x, y2: "100%" }), dots];
  }

  return svg("svg", { class: "plot", role: "img", "aria-label": `${chart.title} since ${formatTime(timeline.from)}` },
    svg("g", {}, chartGaps(timeline)),
    svg("g", {}, chartAxes(timeline, maximum, chart.format)),
    svg("g", {}, chartMarks(timeline)),
    // Only the curves are stretched, because stretching would distort the text and the dots. The first line is
    // drawn last, so that it lies on top.
    svg("svg", STRETCH_TO_FIT, chart.lines.toReversed().map((line) => chartLine(timeline, line, maximum))),
    svg("g", {}, cursor),
  );
}
