// The status page's tables, which sort by any column and show only their first rows until they are expanded.
//
// What the viewer has chosen for a table is its "view". main.js keeps the views in a map by the table's id, and
// calls `cycleSort` or `toggleExpanded` when one of a table's buttons is clicked.

/** A table shows this many rows until it is expanded. */
const COLLAPSED_ROWS = 10;
/** Beyond those, it shows at most this many rows that must stay in view. */
const MAX_ROWS_KEPT_IN_VIEW = 30;

/**
 * `sortColumn` is the index of the column that the table is sorted by, or null for the table's own order.
 * Numbers sort with the greatest first and names from A to Z, unless `isReversed`.
 */
const DEFAULT_VIEW = { sortColumn: null, isReversed: false, isExpanded: false };

function viewOf(views, id) {
  return views.get(id) ?? DEFAULT_VIEW;
}

/** Sorts by `column`. A second call reverses the order, and a third returns to the table's own order. */
function cycleSort(views, id, column) {
  const view = viewOf(views, id);
  if (view.sortColumn !== column) {
    views.set(id, { ...view, sortColumn: column, isReversed: false });
  } else if (!view.isReversed) {
    views.set(id, { ...view, isReversed: true });
  } else {
    views.set(id, { ...view, sortColumn: null, isReversed: false });
  }
}

function toggleExpanded(views, id) {
  const view = viewOf(views, id);
  views.set(id, { ...view, isExpanded: !view.isExpanded });
}

/** Returns `items` in the order that `view` asks for. An unknown value comes last in either direction. */
function sortItems(items, columns, view) {
  const sortKey = columns[view.sortColumn]?.sortKey;
  if (!sortKey) return items;
  const direction = view.isReversed ? -1 : 1;
  return items.toSorted((first, second) => {
    const a = sortKey(first);
    const b = sortKey(second);
    if (typeof a === "string") return direction * a.localeCompare(b, "en", { numeric: true });
    if (Number.isNaN(a) || Number.isNaN(b)) return Number.isNaN(a) - Number.isNaN(b);
    return direction * (b - a);
  });
}

/**
 * Returns the `items` to show, and a button that shows or hides the rest if there is a rest. The first
 * `collapsedCount` are always shown, and so are those for which `staysInView` holds.
 */
function collapse({ id, views, items, collapsedCount, staysInView = () => false }) {
  const { isExpanded } = viewOf(views, id);
  const kept = items.slice(collapsedCount).filter(staysInView).slice(0, MAX_ROWS_KEPT_IN_VIEW);
  const whileCollapsed = [...items.slice(0, collapsedCount), ...kept];
  const button = html("button",
    { type: "button", class: "link-button", "data-expand": id, "aria-expanded": `${isExpanded}` },
    isExpanded ? "Show fewer" : `Show all ${formatInteger(items.length)}`,
  );
  return {
    shownItems: isExpanded ? items : whileCollapsed,
    footer: items.length > whileCollapsed.length && html("p", { class: "footnote" }, button),
  };
}

/**
 * Creates a table of `items`, each of which `renderItem` turns into one or more rows.
 *
 * Each column is `{title, sortKey, className}`. `sortKey` returns the number or the name by which an item
 * sorts. A column without one holds drawings, and its title is only for screen readers.
 */
function dataTable({ id, views, columns, items, renderItem, staysInView }) {
  const view = viewOf(views, id);
  const sorted = sortItems(items, columns, view);
  const { shownItems, footer } = collapse({ id, views, items: sorted, collapsedCount: COLLAPSED_ROWS, staysInView });

  const headers = columns.map(({ title, sortKey, className }, index) => {
    if (!sortKey) return html("th", { scope: "col", class: className }, screenReaderText(title));
    const isAscending = (typeof sortKey(items[0]) === "string") !== view.isReversed;
    const order = view.sortColumn === index && (isAscending ? "ascending" : "descending");
    return html("th", { scope: "col", class: className, "aria-sort": order },
      html("button", { type: "button", "data-sort": id, "data-column": index }, title),
    );
  });
  const table = html("table", {},
    html("thead", {}, html("tr", {}, headers)),
    html("tbody", {}, shownItems.map((item) => renderItem(item))),
  );
  return [table, footer];
}

/** Creates the first cell of a row, which names the row. */
function rowHeader(...content) {
  return html("th", { scope: "row", class: "name" }, content);
}

function tableCell(content, className) {
  return html("td", { class: className }, content);
}
