// Makes the page match a newer copy of itself, and keeps what the person has typed, ticked, opened or scrolled.

const keyOf = (node) => node.nodeType === Node.ELEMENT_NODE ? node.getAttribute("id") ?? node.getAttribute("data-for") : null;
const PERSONAL = new Set(["open", "aria-busy", "aria-invalid"]);

function copyAttributes(old, fresh) {
  for (const { name } of [...old.attributes]) {
    if (!PERSONAL.has(name) && !fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (!PERSONAL.has(name) && old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
}

export function morph(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  if (old.matches("[data-own], [data-problem]") || old.isEqualNode(fresh)) return;
  if (old.hasAttribute("data-shown") && old.dataset.shown !== fresh.dataset.shown) {
    // What is about to be approved never changes under the pointer.
    old.querySelector("[data-stale]").hidden = false;
    return;
  }
  copyAttributes(old, fresh);
  const keyed = new Map([...old.children].filter(keyOf).map((child) => [keyOf(child), child]));
  const wanted = new Set([...fresh.children].map(keyOf));
  for (const [key, child] of keyed) if (!wanted.has(key)) child.remove();
  let place = old.firstChild;
  for (const child of [...fresh.childNodes]) {
    const match = keyOf(child) ? keyed.get(keyOf(child)) : place && !keyOf(place) ? place : null;
    if (match?.nodeName !== child.nodeName) {
      old.insertBefore(child, place);
      continue;
    }
    if (match === place) place = place.nextSibling;
    else old.insertBefore(match, place);
    morph(match, child);
  }
  while (place) {
    const next = place.nextSibling;
    place.remove();
    place = next;
  }
}
