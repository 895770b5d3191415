// What several cards are made of.

/** A long table has this many rows until it is unfolded. */
const FOLDED = 10;

const dot = (tone) => html("span", { class: `dot ${tone}` });
const empty = (text) => html("p", { class: "empty" }, text);
const quiet = (text) => html("span", { class: "quiet" }, text);
const cell = (content, kind) => html("td", { class: kind }, content);
const rowName = (title, ...content) => html("th", { scope: "row", class: "name", title }, content);

/** Large figures, each `[name, text, tone]`. What follows a space in the text is its unit. */
function readings(...figures) {
  return html("dl", { class: "readings" }, figures.map(([name, text, tone]) => {
    const [number, unit] = text.split(" ");
    return html("div", {},
      html("dt", {}, tone && dot(tone), name),
      html("dd", {}, number, unit && html("small", {}, unit)),
    );
  }));
}

/** Small ones, likewise. */
function facts(...figures) {
  return html("dl", { class: "facts" }, figures.filter(Boolean).map(([name, text, tone]) =>
    html("div", {}, html("dt", {}, name), html("dd", { class: tone }, text)),
  ));
}

/** A column is its title, or `[title, class]`. A drawing's title is only for screen readers. */
function table(columns, rows) {
  const heading = ([title, kind]) => html("th", { scope: "col", class: kind },
    kind?.includes("drawn") ? html("span", { class: "unseen" }, title) : title,
  );
  return html("table", {},
    html("thead", {}, html("tr", {}, columns.map((column) => heading([column].flat())))),
    html("tbody", {}, rows),
  );
}

/** A table of `items`, with a button that adds `id` to `unfolded` or takes it out. */
function foldingTable(id, unfolded, columns, items, row) {
  const isOpen = unfolded.has(id);
  const button = html("button", { type: "button", class: "plain", "data-fold": id, "aria-expanded": `${isOpen}` },
    isOpen ? "Show fewer" : `Show all ${whole(items.length)}`,
  );
  return [
    table(columns, (isOpen ? items : items.slice(0, FOLDED)).map(row)),
    items.length > FOLDED && html("p", { class: "foot" }, button),
  ];
}
