// Helpers for building and updating the status page's DOM.
//
// The page shows text that the proxy's clients chose, such as label values. With these helpers a string
// only ever becomes a text node or an attribute's value. It is never parsed as markup.
//
// mod.rs joins all the scripts in this folder into one module, so the scripts that follow this one use these
// functions without importing them.

const HTML_NAMESPACE = "http://www.w3.org/1999/xhtml";
const SVG_NAMESPACE = "http://www.w3.org/2000/svg";

function byId(id) {
  return document.getElementById(id);
}

/**
 * Creates an HTML element. Each child is a node, a string, or a nested array of children.
 *
 * An attribute or a child that is `false`, `null` or `undefined` is left out, so a caller can write
 * `condition && child`.
 */
function html(tag, attributes, ...children) {
  return createElement(HTML_NAMESPACE, tag, attributes, children);
}

/** Creates an SVG element, from the same arguments as `html`. */
function svg(tag, attributes, ...children) {
  return createElement(SVG_NAMESPACE, tag, attributes, children);
}

function createElement(namespace, tag, attributes, children) {
  const element = document.createElementNS(namespace, tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (isPresent(value)) element.setAttribute(name, value);
  }
  for (const child of children.flat(Infinity)) {
    if (isPresent(child)) element.append(child);
  }
  return element;
}

function isPresent(value) {
  return value !== false && value !== null && value !== undefined;
}

/**
 * Sets the children of the element whose id is `id`.
 *
 * The page is redrawn every second. Only the nodes that differ are changed, so that a redraw does not take
 * away the keyboard focus or a text selection.
 */
function setContent(id, ...children) {
  patchChildren(byId(id), html("div", {}, children));
}

/** Makes the children of `parent` match the children of `model`, pairing them by position. */
function patchChildren(parent, model) {
  // The lists are copied because `childNodes` is live, and patching moves nodes out of `model`.
  const currentNodes = [...parent.childNodes];
  const wantedNodes = [...model.childNodes];
  for (const surplus of currentNodes.slice(wantedNodes.length)) {
    surplus.remove();
  }
  for (const [index, wanted] of wantedNodes.entries()) {
    if (index < currentNodes.length) {
      patchNode(currentNodes[index], wanted);
    } else {
      parent.append(wanted);
    }
  }
}

/** Makes the node `current`, which is in the document, match the node `wanted`. */
function patchNode(current, wanted) {
  if (current.nodeName !== wanted.nodeName) {
    current.replaceWith(wanted);
  } else if (current instanceof Text) {
    if (current.textContent !== wanted.textContent) current.textContent = wanted.textContent;
  } else {
    patchAttributes(current, wanted);
    patchChildren(current, wanted);
  }
}

function patchAttributes(current, wanted) {
  for (const name of current.getAttributeNames()) {
    if (!wanted.hasAttribute(name)) current.removeAttribute(name);
  }
  for (const { name, value } of wanted.attributes) {
    if (current.getAttribute(name) !== value) current.setAttribute(name, value);
  }
}
