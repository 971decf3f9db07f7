// The list of targets, and which one is being drawn.

import { change } from "./api.js";
import { byId, count, element, fill } from "./dom.js";
import { clearMessages, complain, reporting } from "./messages.js";
import { colourOf, onChange, store, update } from "./store.js";

const input = byId("target-name");
const post = reporting((what, body) => change("POST", `targets/${what}`, body));

/** A name that is typed and not yet added is surely meant. It counts at once. */
export function addTypedTarget() {
  const typed = input.value.normalize().trim().replace(/\s+/g, " ");
  if (!typed) return;
  input.value = "";
  clearMessages();
  const known = store.targets.find((each) => each.name.toLowerCase() === typed.toLowerCase());
  if (known) return update({ target: known.name });
  const target = { name: typed, named: true, examples: 0, objects: 0, outside: 0 };
  post("add", { name: typed });
  update({ targets: [...store.targets, target], target: typed });
}

/** The chosen target. If there is none, the user is asked for one. */
export function targetToDraw() {
  addTypedTarget();
  if (!store.target) {
    complain("Name a target first, and then mark it.");
    input.focus();
  }
  return store.target;
}

export function chooseTarget(place) {
  if (store.targets[place]) update({ target: store.targets[place].name });
}

function item({ name, named, examples, objects, outside }, place) {
  const swatch = element("i");
  swatch.style.background = colourOf(name);
  const quiet = (text, title, what) =>
    element(
      "button",
      { className: "quiet", title, ariaLabel: title, onclick: () => post(what, { name }) },
      text,
    );
  const useName = element("input", {
    type: "checkbox",
    checked: named,
    onchange: () => post("use-name", { name, used: useName.checked }),
  });
  const title = "Also look for what the name means. Turn it off for a name that is only a label.";
  const forget = quiet("Forget", `Forget the outside examples of ${name}`, "forget");
  return element(
    "li",
    { ariaCurrent: name === store.target },
    element("button", { className: "choose", onclick: () => chooseTarget(place) }, swatch, name),
    quiet("×", `Remove ${name}`, "remove"),
    element("small", {}, count(examples, "example"), element("label", { title }, useName, "use name")),
    store.counting && element("small", {}, `${count(objects, "object")} in all`),
    outside && element("small", {}, count(outside, "outside example"), forget),
  );
}

onChange(() => {
  if (!store.targets.some((each) => each.name === store.target)) {
    store.target = store.targets[0]?.name ?? null;
  }
  input.disabled = !store.ready;
  byId("count").hidden = !store.targets.length || store.counting;
  const shown = [store.targets, store.target, store.counting];
  fill(byId("targets"), shown, () => store.targets.map(item));
});

byId("count").onclick = reporting(() => change("POST", "objects"));
byId("new-target").onsubmit = (event) => {
  event.preventDefault();
  addTypedTarget();
  input.blur();
};
