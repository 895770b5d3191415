// The small building blocks that several of the status page's cards use: figures, lists and tables.
//
// `html(tag, attributes, ...children)`, from another of the page's scripts, creates an element. It leaves out
// an attribute or a child that is `false`, `null` or `undefined`.
//
// A "color" is the name of one of the colour classes in style.css, such as "red".

/** A collapsible table shows this many rows until it is expanded. */
const COLLAPSED_ROWS = 10;

function coloredDot(color) {
  return html("span", { class: `dot ${color}` });
}

/** Creates the message that stands in a card when there is nothing to list. */
function placeholder(text) {
  return html("p", { class: "placeholder" }, text);
}

function mutedText(text) {
  return html("span", { class: "muted" }, text);
}

/** Creates text that screen readers speak, but that is not drawn. */
function screenReaderText(text) {
  return html("span", { class: "visually-hidden" }, text);
}

function tableCell(content, className) {
  return html("td", { class: className }, content);
}

/** Creates the first cell of a table row. Long content is cut short, so `tooltip` should give it in full. */
function rowHeader(tooltip, ...content) {
  return html("th", { scope: "row", class: "truncate", title: tooltip }, content);
}

/**
 * Creates a row of large numbers. Each figure is `{name, text, color}`, where `color` is optional.
 * A word after a space in `text` is the unit, and is set in smaller type.
 */
function keyFigures(figures) {
  const items = figures.map(({ name, text, color }) => {
    const [number, unit] = text.split(" ");
    return html("div", {},
      html("dt", {}, color && coloredDot(color), name),
      html("dd", {}, number, unit && html("small", {}, unit)),
    );
  });
  return html("dl", { class: "key-figures" }, items);
}

/**
 * Creates a list with one line for each detail. A detail is `{name, text, color}`, where `color` is optional.
 */
function detailList(details) {
  const items = details.map(({ name, text, color }) =>
    html("div", {}, html("dt", {}, name), html("dd", { class: color }, text)),
  );
  return html("dl", { class: "details" }, items);
}

/**
 * Creates a table from its `tr` elements. Each column is `{title, className}`, where `className` is
 * optional. A column of the class "graphic" holds drawings, and its title is only for screen readers.
 */
function table(columns, rows) {
  const headers = columns.map(({ title, className }) => {
    const isGraphic = className?.includes("graphic");
    return html("th", { scope: "col", class: className }, isGraphic ? screenReaderText(title) : title);
  });
  return html("table", {},
    html("thead", {}, html("tr", {}, headers)),
    html("tbody", {}, rows),
  );
}

/**
 * Creates a table that shows only the first `COLLAPSED_ROWS` of its `items`, unless `id` is in the set
 * `expandedTables`. `renderItem` turns an item into one or more rows.
 *
 * A long table gets a button, whose clicks main.js handles by adding `id` to the set or removing it.
 */
function collapsibleTable({ id, expandedTables, columns, items, renderItem }) {
  const isExpanded = expandedTables.has(id);
  const shownItems = isExpanded ? items : items.slice(0, COLLAPSED_ROWS);
  const button = html("button",
    { type: "button", class: "link-button", "data-toggle-table": id, "aria-expanded": `${isExpanded}` },
    isExpanded ? "Show fewer" : `Show all ${formatInteger(items.length)}`,
  );
  return [
    table(columns, shownItems.map((item) => renderItem(item))),
    items.length > COLLAPSED_ROWS && html("p", { class: "footnote" }, button),
  ];
}
