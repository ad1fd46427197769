// What the views share for building and updating elements.

import { reword } from "../wording.js";

export const byId = (id) => document.getElementById(id);

/** Strings become text nodes, so users' text is never parsed as markup. */
export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

/** Sets an element's text, and hides it if there is none. */
export function say(id, text) {
  const target = byId(id);
  if (target.textContent !== (text || "")) target.textContent = text || ""; // A screen reader announces each write.
  target.hidden = !text;
}

export function listWarnings(id, warnings) {
  byId(id).replaceChildren(...warnings.map((warning) => element("li", {}, reword(warning))));
}

/** Wraps `draw` so that it runs only when its arguments change, which spares the focus, scrolling and slow plots. */
export function whenChanged(draw) {
  let last;
  return (...parts) => {
    if (last?.every((part, index) => part === parts[index])) return;
    last = parts;
    draw(...parts);
  };
}

export function onSubmit(id, action) {
  byId(id).onsubmit = (event) => {
    event.preventDefault();
    action();
  };
}

/** Scrolls to an element, unless its top is already in the upper half of the window. It waits for the other views. */
export function reveal(id) {
  queueMicrotask(() => {
    const { top } = byId(id).getBoundingClientRect();
    if (top < 0 || top > innerHeight / 2) byId(id).scrollIntoView();
  });
}
