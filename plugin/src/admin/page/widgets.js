// The small building blocks that several of the status page's cards use: figures and lists.
//
// `html(tag, attributes, ...children)`, from another of the page's scripts, creates an element. It leaves out
// an attribute or a child that is `false`, `null` or `undefined`.
//
// A "color" is the name of one of the colour classes in style.css, such as "red".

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

/** Creates a route's name, followed by its host if `showHost` is true. */
function routeName({ host, route }, showHost) {
  return [route || html("i", {}, "no route"), showHost && host !== "" && [" ", mutedText(host)]];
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
