// The keyboard.

import { hideMarks } from "./canvas.js";
import { byId } from "./dom.js";
import { editor } from "./editor.js";
import { chooseTarget } from "./targets.js";
import { chooseTool, holdMove, resizeBrush } from "./tools.js";

const press = (id) => () => byId(id).click();
const once = (id) => (event) => event.repeat || byId(id).click();

const PLAIN = {
  enter: once("accept"),
  n: once("nothing"),
  f: once("find"),
  arrowleft: press("previous"),
  arrowright: press("next"),
  c: () => chooseTool("click"),
  b: () => chooseTool("brush"),
  e: () => chooseTool("eraser"),
  r: () => chooseTool("box"),
  m: () => chooseTool("move"),
  "[": () => resizeBrush(-1),
  "]": () => resizeBrush(1),
  "+": press("zoom-in"),
  "=": press("zoom-in"),
  "-": press("zoom-out"),
  0: press("fit"),
  " ": () => holdMove(true),
  h: () => hideMarks(true),
};
for (let key = 1; key <= 9; key += 1) PLAIN[key] = () => chooseTarget(key - 1);

const WITH_CONTROL = {
  z: (event) => byId(event.shiftKey ? "redo" : "undo").click(),
  y: press("redo"),
};

/** Whether the control that has the focus needs this key itself. */
function isTaken({ target, key }) {
  if (target.closest("dialog, select, #target-name")) return true;
  if (target.matches("#size")) return key.startsWith("Arrow");
  return ["Enter", " "].includes(key) && target.matches("button, summary, input");
}

addEventListener("keydown", (event) => {
  // Some keyboards make brackets with AltGr, which counts as both Control and Alt.
  const withControl = (event.ctrlKey && !event.altKey) || event.metaKey;
  const isBrowsers = event.altKey && event.key.startsWith("Arrow");
  const action = (withControl ? WITH_CONTROL : PLAIN)[event.key?.toLowerCase()];
  if (!action || isBrowsers || isTaken(event) || editor.isDrawing) return;
  event.preventDefault();
  action(event);
});

function release() {
  holdMove(false);
  hideMarks(false);
}
addEventListener("keyup", (event) => [" ", "h", "H"].includes(event.key) && release());
addEventListener("blur", release);
// A control that was clicked gives the focus up, so that Enter accepts and Space moves.
addEventListener("click", (event) => {
  if (event.detail && !event.target.closest("dialog")) {
    event.target.closest("button, summary, [type=checkbox]")?.blur();
  }
});
