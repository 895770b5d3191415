// Draws the status page's line charts, sparklines and bars as SVG.
//
// Positions are percentages of a drawing's size, from 0 to 100, and y grows downwards. The browser scales
// the drawings, so nothing has to be measured or redrawn when the window is resized.
//
// A "color" is the name of one of the colour classes in style.css, such as "blue".
//
// The page's scripts are joined into one module. `svg` comes from dom.js, and `formatAge` from format.js.

/** A chart's time axis spans at least this long. It grows once the history is longer. */
const MIN_TIME_SPAN_MS = 60_000;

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

/** Draws a line through `points`, which are `{x, y}`, and shades the area under it. A NaN leaves a gap. */
function areaLine(points, color) {
  let linePath = "";
  let areaPath = "";
  for (const run of splitAtGaps(points)) {
    const coordinates = run.map(({ x, y }) => `${x.toFixed(2)},${y.toFixed(2)}`);
    // The line repeats its first point, so that a run of one point is drawn as a dot.
    const line = `M${coordinates[0]}L${coordinates.join(" ")}`;
    linePath += line;
    // The area follows the line, drops to the bottom edge, and returns along that edge.
    areaPath += `${line}V100H${run[0].x.toFixed(2)}Z`;
  }
  return svg("g", { class: color },
    svg("path", { class: "area", d: areaPath }),
    svg("path", { class: "curve", d: linePath }),
  );
}

/**
 * Draws a small chart of `rates` without axes. The newest rate is at the right edge, and the width has room
 * for SPARKLINE_POINTS rates, which rates.js defines.
 */
function sparkline(rates) {
  // If all the rates are 0, a maximum of 1 avoids dividing by zero.
  const maximum = Math.max(...rates) || 1;
  const points = rates.map((rate, index) => {
    const stepsBeforeNewest = rates.length - 1 - index;
    return { x: 100 - (100 * stepsBeforeNewest) / (SPARKLINE_POINTS - 1), y: yPosition(rate, maximum) };
  });
  return svg("svg", { class: "sparkline", "aria-hidden": true, ...STRETCH_TO_FIT }, areaLine(points, "blue"));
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

/** The time axis that the line charts share, and the point in time whose values are shown beside them. */
class Timeline {
  /**
   * `history` is a list of points that each have a `time`, oldest first. `pointerX` is the x of the mouse
   * pointer, or null if the pointer is not over a chart.
   */
  constructor(history, pointerX) {
    this.history = history;
    this.endTime = history.at(-1).time;
    this.spanMs = Math.max(this.endTime - history[0].time, MIN_TIME_SPAN_MS);
    this.isHovered = pointerX !== null;
    /** The point under the pointer, or else the newest point. */
    this.selected = this.isHovered ? this.#pointNearest(pointerX) : history.at(-1);
  }

  /** Returns the x of a point of the history. The newest point is at the right edge. */
  xPosition(point) {
    return 100 - (100 * (this.endTime - point.time)) / this.spanMs;
  }

  #pointNearest(x) {
    const distance = (point) => Math.abs(this.xPosition(point) - x);
    let nearest = this.history[0];
    for (const point of this.history) {
      if (distance(point) <= distance(nearest)) nearest = point;
    }
    return nearest;
  }
}

/**
 * Draws a line chart of the timeline's history. `chart` has these fields:
 *
 * - `title` names the chart for screen readers.
 * - `lines` has a `{field, color}` for each line, where `field` names a number in the history's points.
 * - `format` turns a value into the text of an axis label.
 * - `minAxisMaximum` is the value that the y axis reaches even if all the points are lower.
 */
function lineChart(timeline, chart) {
  const { history, selected } = timeline;
  const values = chart.lines.flatMap(({ field }) => history.map((point) => point[field]));
  const maximum = roundAxisMaximum(Math.max(chart.minAxisMaximum, ...values.filter(Number.isFinite)));

  // Each `dx` and `dy` is in pixels, and moves an axis label into the margin or level with its grid line.
  const gridLines = [0, maximum / 2, maximum].map((value) => {
    const y = `${yPosition(value, maximum)}%`;
    return [
      svg("line", { x2: "100%", y1: y, y2: y }),
      svg("text", { x: "100%", dx: 9, y, dy: 4 }, value === 0 ? "0" : chart.format(value)),
    ];
  });

  // The first line is drawn last, so that it lies on top.
  const curves = chart.lines.toReversed().map(({ field, color }) => {
    const points = history.map((point) => ({ x: timeline.xPosition(point), y: yPosition(point[field], maximum) }));
    return areaLine(points, color);
  });

  const selectedX = `${timeline.xPosition(selected)}%`;
  const linesWithValue = chart.lines.filter(({ field }) => Number.isFinite(selected[field]));
  const markers = linesWithValue.map(({ field, color }) =>
    svg("circle", { class: color, cx: selectedX, cy: `${yPosition(selected[field], maximum)}%`, r: 3.5 }),
  );

  const startLabel = formatAge(timeline.spanMs / 1000);
  return svg("svg", { class: "plot", role: "img", "aria-label": `${chart.title} since ${startLabel}` },
    gridLines,
    svg("text", { y: "100%", dy: 17 }, startLabel),
    svg("text", { x: "100%", y: "100%", dy: 17, "text-anchor": "end" }, "now"),
    // Only the curves are stretched, because stretching would distort the text and the markers.
    svg("svg", STRETCH_TO_FIT, curves),
    timeline.isHovered && svg("line", { class: "cursor", x1: selectedX, x2: selectedX, y2: "100%" }),
    markers,
  );
}
