// Building elements. A string only ever becomes text or an attribute's value, never markup.

const byId = (id) => document.getElementById(id);

/** An attribute or a child that is `false`, `null` or `undefined` is left out. */
const maker = (namespace) => (tag, attributes, ...children) => {
  const isGiven = (value) => value !== false && value != null;
  const element = document.createElementNS(namespace, tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (isGiven(value)) element.setAttribute(name, value);
  }
  for (const child of children.flat(Infinity)) {
    if (isGiven(child)) element.append(child);
  }
  return element;
};
const html = maker("http://www.w3.org/1999/xhtml");
const svg = maker("http://www.w3.org/2000/svg");

/** Gives the element `id` these children, changing only what differs, so focus and selection stay. */
function show(id, ...children) {
  patch(byId(id), html("div", {}, children));
}

function patch(parent, model) {
  const [olds, news] = [[...parent.childNodes], [...model.childNodes]];
  olds.slice(news.length).forEach((old) => old.remove());
  news.forEach((fresh, index) => {
    const old = olds[index];
    if (!old) {
      parent.append(fresh);
    } else if (old.nodeName !== fresh.nodeName) {
      old.replaceWith(fresh);
    } else if (old instanceof Text) {
      if (old.textContent !== fresh.textContent) old.textContent = fresh.textContent;
    } else {
      for (const name of old.getAttributeNames()) {
        if (!fresh.hasAttribute(name)) old.removeAttribute(name);
      }
      for (const { name, value } of fresh.attributes) {
        if (old.getAttribute(name) !== value) old.setAttribute(name, value);
      }
      patch(old, fresh);
    }
  });
}
