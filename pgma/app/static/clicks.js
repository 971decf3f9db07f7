// The Click tool. The server outlines the object under the pointer, and that is one more stroke.

import { request } from "./api.js";
import * as canvas from "./canvas.js";
import { edit, editor } from "./editor.js";
import { reporting } from "./messages.js";
import { store, update } from "./store.js";

let prepared = null;

/** The slow part of a photo's first click, begun while the user takes aim. */
export function prepare() {
  if (!editor.history || prepared === store.photo) return;
  prepared = store.photo;
  // A click meets the same error, and reports it.
  request("POST", `photos/${store.photo}/encoding`).catch(() => {});
}

/** With no target, it trims the object that was clicked last, or else erases the one here. */
const outline = reporting(async (history, target, point) => {
  if (editor.history !== history) return;
  const last = history.marks.strokes.at(-1);
  const trimmed = !target && last?.rings && last.target && canvas.holds(last, point) && last;
  const clicks = trimmed
    ? { points: trimmed.points, background_points: [...trimmed.background_points, point] }
    : { points: [point], background_points: [] };
  const rings = await request("POST", `photos/${store.photo}/outline`, clicks);
  if (editor.history !== history) return;
  const strokes = history.marks.strokes.filter((each) => each !== trimmed);
  edit({ strokes: [...strokes, { target: trimmed ? trimmed.target : target, rings, ...clicks }] });
});

export function click(target, event) {
  const { history } = editor;
  const point = canvas.pointOf(event).map(Math.floor);
  if (point.some((x, axis) => x < 0 || x >= history.marks.size[axis])) return;
  const mine = Promise.resolve(editor.outlining)
    .then(() => outline(history, target, point))
    .then(() => {
      if (editor.outlining === mine) editor.outlining = null;
      update();
    });
  editor.outlining = mine;
  update();
}
