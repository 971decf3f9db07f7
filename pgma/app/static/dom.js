// Small helpers for the page. Strings only ever become text, never markup.

export const byId = (id) => document.getElementById(id);

export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter(Boolean));
  return made;
}

/** Rebuild a container only when its data changes, so that clicks and focus are not lost. */
export function fill(container, data, build) {
  const key = JSON.stringify(data);
  if (container.filledWith === key) return;
  container.filledWith = key;
  container.replaceChildren(...build());
}

/** The second click of a double click does nothing: it would land on the next photo. */
export function onSingleClick(id, action) {
  byId(id).addEventListener("click", (event) => event.detail < 2 && action());
}

export const count = (number, noun) =>
  `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
