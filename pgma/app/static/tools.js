// The toolbar, and turning the pointer's drags into clicks, strokes, boxes and moves.

import * as canvas from "./canvas.js";
import { click, prepare } from "./clicks.js";
import { byId } from "./dom.js";
import { edit, editor, redo, redraw, undo } from "./editor.js";
import { onChange } from "./store.js";
import { targetToDraw } from "./targets.js";

const SMALLEST_BOX = 4;
const ZOOM_STEP = 1.5;

const surface = byId("canvas");
const ring = byId("brush");
// In pixels of the screen, so that the brush suits any photo at any zoom.
const size = byId("size");
const buttons = document.querySelectorAll("button[data-tool]");

let chosen = "brush";
let isMoving = false;
let drag = null;

const tool = () => (isMoving ? "move" : chosen);

function render() {
  surface.dataset.tool = tool();
  surface.classList.toggle("waiting", Boolean(editor.outlining));
  if (chosen === "click") prepare();
  for (const button of buttons) button.ariaPressed = button.dataset.tool === tool();
  ring.style.width = ring.style.height = `${size.value}px`;
  ring.style.visibility = ["brush", "eraser"].includes(tool()) ? "" : "hidden";
  byId("undo").disabled = !editor.history?.canUndo;
  byId("redo").disabled = !editor.history?.canRedo;
  byId("clear").disabled = !editor.history;
}

export function chooseTool(name) {
  chosen = name;
  render();
}

export function holdMove(held) {
  isMoving = held;
  render();
}

export function resizeBrush(direction) {
  size.valueAsNumber += direction * Math.ceil(size.valueAsNumber / 6);
  render();
}

function beginStroke(target, start) {
  const point = (event) => canvas.pointOf(event).map((x) => Math.round(x * 10) / 10);
  const width = Math.max(Math.round(size.valueAsNumber / canvas.scale()), 1);
  const stroke = { target, width, points: [point(start)] };
  const follow = canvas.addStroke(stroke);
  return {
    move(event) {
      stroke.points.push(point(event));
      follow();
    },
    end: () => edit({ strokes: [...editor.history.marks.strokes, stroke] }),
  };
}

function beginBox(target, start) {
  const { size: limits, boxes } = editor.history.marks;
  const corner = (event) =>
    canvas.pointOf(event).map((x, axis) => Math.min(Math.max(Math.round(x), 0), limits[axis]));
  const [x0, y0] = corner(start);
  const box = { target, corners: [x0, y0, x0, y0] };
  const follow = canvas.addBox(box);
  return {
    move(event) {
      const [x, y] = corner(event);
      box.corners = [Math.min(x0, x), Math.min(y0, y), Math.max(x0, x), Math.max(y0, y)];
      follow();
    },
    end() {
      const [left, top, right, bottom] = box.corners;
      if (Math.min(right - left, bottom - top) * canvas.scale() < SMALLEST_BOX) redraw();
      else edit({ boxes: [...boxes, box] });
    },
  };
}

function beginMove(last) {
  return {
    move(event) {
      canvas.pan(event.clientX - last.clientX, event.clientY - last.clientY);
      last = event;
    },
  };
}

function begin(event) {
  if (event.button === 1 || tool() === "move") return beginMove(event);
  const remove = canvas.removerAt(event);
  if (remove) return { end: remove };
  if (tool() === "eraser") return beginStroke(null, event);
  if (tool() === "click" && event.shiftKey) return click(null, event);
  const target = targetToDraw();
  return target && { click, box: beginBox, brush: beginStroke }[tool()](target, event);
}

surface.addEventListener("pointerdown", (event) => {
  if (!editor.history || drag || event.button > 1) return;
  event.preventDefault();
  document.activeElement.blur();
  drag = begin(event);
  editor.isDrawing = Boolean(drag);
  if (drag) surface.setPointerCapture(event.pointerId);
});
surface.addEventListener("pointermove", (event) => {
  const { left, top } = surface.getBoundingClientRect();
  Object.assign(ring.style, { left: `${event.clientX - left}px`, top: `${event.clientY - top}px` });
  ring.hidden = false;
  if (event.isPrimary) drag?.move?.(event);
});
for (const type of ["pointerup", "pointercancel"]) {
  surface.addEventListener(type, () => {
    const ended = drag;
    drag = null;
    editor.isDrawing = false;
    ended?.end?.();
  });
}
surface.addEventListener("pointerleave", () => (ring.hidden = true));
surface.addEventListener("wheel", (event) => {
  event.preventDefault();
  canvas.zoom(ZOOM_STEP ** (-event.deltaY / 150), event);
});

for (const button of buttons) button.onclick = () => chooseTool(button.dataset.tool);
size.oninput = render;
byId("undo").onclick = () => undo();
byId("redo").onclick = () => redo();
byId("clear").onclick = () => edit({ cleared: true, strokes: [], boxes: [] });
byId("zoom-in").onclick = () => canvas.zoom(ZOOM_STEP);
byId("zoom-out").onclick = () => canvas.zoom(1 / ZOOM_STEP);
byId("fit").onclick = canvas.fit;
onChange(render);
