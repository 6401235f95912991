// Building and updating the document. A string always becomes a text node, never markup.

/** @typedef {Node | string | null | undefined | false} Child */
/** @typedef {Record<string, string | number | boolean | null | undefined>} Attributes */

const SVG_TAGS = ["svg", "path"];

/**
 * @param {string} selector A tag with classes, such as `span.badge`.
 * @param {Attributes} [attributes]
 * @param {...(Child | Child[])} children
 * @returns {Element}
 */
export function h(selector, attributes = {}, ...children) {
  const [tag = "div", ...classes] = selector.split(".");
  const element = SVG_TAGS.includes(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  element.classList.add(...classes.filter(Boolean));
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== null && value !== undefined && value !== false) element.setAttribute(name, String(value));
  }
  element.append(...present(children.flat()));
  return element;
}

/** @param {Child[]} children */
export function present(children) {
  return children.flatMap((child) => (child ? [child] : []));
}

/**
 * Makes the children of `parent` equal to `wanted` with few changes, so that a refresh keeps the focus,
 * the selected text and what is unfolded. An element is matched by its `data-key`, or else by its `href`, so
 * that a link which has the focus never comes to lead elsewhere.
 * @param {Element} parent
 * @param {Node[]} wanted
 */
export function update(parent, wanted) {
  const focused = document.activeElement;
  updateChildren(parent, wanted);
  // Moving an element takes the focus from it.
  if (focused instanceof HTMLElement && focused !== document.activeElement)
    focused.focus({ preventScroll: true });
}

/**
 * @param {Element} parent
 * @param {Node[]} wanted
 */
function updateChildren(parent, wanted) {
  const unused = [...parent.childNodes];
  const nodes = wanted.map((node) => {
    const at = unused.findIndex((old) => old.nodeName === node.nodeName && keyOf(old) === keyOf(node));
    const [old] = at < 0 ? [] : unused.splice(at, 1);
    if (old) copy(node, old);
    return old ?? node;
  });
  for (const node of unused) node.remove();
  nodes.forEach((node, at) => {
    if (parent.childNodes[at] !== node) parent.insertBefore(node, parent.childNodes[at] ?? null);
  });
}

/** @param {Node} node */
function keyOf(node) {
  return node instanceof Element ? (node.getAttribute("data-key") ?? node.getAttribute("href")) : null;
}

/**
 * @param {Node} from
 * @param {Node} to
 */
function copy(from, to) {
  if (!(from instanceof Element && to instanceof Element)) {
    if (to.nodeValue !== from.nodeValue) to.nodeValue = from.nodeValue;
    return;
  }
  for (const name of new Set([...from.getAttributeNames(), ...to.getAttributeNames()])) {
    const value = from.getAttribute(name);
    if (name === "open" || value === to.getAttribute(name)) continue;
    if (value === null) to.removeAttribute(name);
    else to.setAttribute(name, value);
  }
  if (to instanceof HTMLInputElement && to !== document.activeElement) to.value = to.defaultValue;
  updateChildren(to, [...from.childNodes]);
}
