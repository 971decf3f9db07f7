// Showing a photo and its marks, at any zoom. Coordinates are the photo's own pixels.

import { byId } from "./dom.js";
import { colourOf, store } from "./store.js";

const CLOSEST = 40;
const MARGIN = 12;
const RIM = "#c8c8c8";

const container = byId("canvas");
const stage = new Konva.Stage({ container, width: 1, height: 1 });
const [photoLayer, markLayer] = [0, 1].map(() => new Konva.Layer({ listening: false }));
const boxLayer = new Konva.Layer();
stage.add(photoLayer, markLayer, boxLayer);
// Marks are opaque on a layer that is not, so that strokes which cross do not darken.
markLayer.getNativeCanvasElement().classList.add("marks");
markLayer.imageSmoothingEnabled(false);

const photo = new Konva.Image();
photoLayer.add(photo);
let fitted = true;
let loadFull = null;

export const scale = () => stage.scaleX();

export function pointOf(event) {
  const { left, top } = container.getBoundingClientRect();
  return [event.clientX - left - stage.x(), event.clientY - top - stage.y()].map((x) => x / scale());
}

function fittingScale() {
  const room = Math.min(
    (stage.width() - 2 * MARGIN) / photo.width(),
    (stage.height() - 2 * MARGIN) / photo.height(),
  );
  return Math.max(room, 1e-4);
}

function place(to, x, y) {
  stage.scale({ x: to, y: to }).position({ x, y });
  for (const handle of boxLayer.find(".handle")) handle.scale({ x: 1 / to, y: 1 / to });
  photoLayer.imageSmoothingEnabled(to < 4);
  const shown = photo.image();
  if (!fitted && loadFull && to * devicePixelRatio * photo.width() > shown.width) {
    loadFull().then((full) => full && photo.image() === shown && photo.image(full));
    loadFull = null;
  }
}

export function fit() {
  if (!photo.image()) return;
  fitted = true;
  const to = fittingScale();
  place(to, (stage.width() - photo.width() * to) / 2, (stage.height() - photo.height() * to) / 2);
}

/** About a pointer event's place, or else the middle. */
export function zoom(factor, event) {
  if (!photo.image()) return;
  const to = Math.min(scale() * factor, Math.max(CLOSEST, fittingScale()));
  if (to <= fittingScale()) return fit();
  const { left, top, width, height } = container.getBoundingClientRect();
  const [x, y] = pointOf(event ?? { clientX: left + width / 2, clientY: top + height / 2 });
  fitted = false;
  place(to, stage.x() + x * (scale() - to), stage.y() + y * (scale() - to));
}

export function pan(across, down) {
  fitted = false;
  place(scale(), stage.x() + across, stage.y() + down);
}

/** `full` loads every pixel, when the user zooms in past what `preview` holds. */
export function showPhoto(preview, [width, height], full) {
  photo.setAttrs({ image: preview, width, height });
  markLayer.clip({ x: 0, y: 0, width, height });
  loadFull = preview.width < width ? full : null;
  fit();
}

/** Rings run through the centres of an object's rim pixels. */
const pathOf = ({ rings }) => rings.map((ring) => `M${ring.flat().map((x) => x + 0.5)}Z`).join("");

const probe = new OffscreenCanvas(1, 1).getContext("2d");

/** Whether a clicked outline holds a pixel. */
export const holds = (outline, [x, y]) =>
  probe.isPointInPath(new Path2D(pathOf(outline)), x + 0.5, y + 0.5, "evenodd");

const paintOf = ({ target }) => ({
  stroke: colourOf(target),
  globalCompositeOperation: target === null ? "destination-out" : "source-over",
});

function addOutline(outline) {
  const shape = { data: pathOf(outline), strokeWidth: 1, fillRule: "evenodd" };
  const rim = store.counting && outline.target && { stroke: RIM, strokeScaleEnabled: false };
  const fill = colourOf(outline.target);
  markLayer.add(new Konva.Path({ ...paintOf(outline), ...shape, ...rim, fill }));
}

/** Draw a stroke, and give back a function that follows it as it grows. */
export function addStroke(stroke) {
  const line = new Konva.Line({
    ...paintOf(stroke),
    strokeWidth: stroke.width,
    lineCap: "round",
    lineJoin: "round",
  });
  // A line with no length is not drawn, so a single click needs a second point.
  const follow = () => line.points([stroke.points[0].map((x) => x + 0.01), ...stroke.points].flat());
  markLayer.add(follow());
  return follow;
}

/** The same for a box. With `onRemove` it has a button at its corner. */
export function addBox(box, onRemove) {
  const colour = colourOf(box.target);
  const outline = new Konva.Rect({
    stroke: colour,
    fill: `${colour}30`,
    strokeScaleEnabled: false,
    listening: false,
  });
  const follow = () => {
    const [x0, y0, x1, y1] = box.corners;
    return outline.setAttrs({ x: x0, y: y0, width: x1 - x0, height: y1 - y0 });
  };
  boxLayer.add(follow());
  if (onRemove) {
    const [, y, x] = box.corners;
    const size = 1 / scale();
    const handle = new Konva.Group({ name: "handle", x, y, scaleX: size, scaleY: size, onRemove });
    handle.add(
      new Konva.Circle({ radius: 9, fill: "#222", stroke: colour }),
      new Konva.Path({ data: "M-4-4L4 4M4-4L-4 4", stroke: "#fff" }),
    );
    boxLayer.add(handle);
  }
  return follow;
}

/** The `onRemove` of the box whose button is under the pointer. */
export function removerAt(event) {
  stage.setPointersPositions(event);
  return boxLayer.getIntersection(stage.getPointerPosition())?.parent.getAttr("onRemove");
}

export function showMarks(marks, mask, removeBox) {
  markLayer.destroyChildren();
  boxLayer.destroyChildren();
  if (mask && !marks.cleared) markLayer.add(new Konva.Image({ image: mask, ...photo.size() }));
  for (const each of marks.strokes) (each.rings ? addOutline : addStroke)(each);
  for (const box of marks.boxes) addBox(box, () => removeBox(box));
}

export const hideMarks = (hidden) => container.classList.toggle("bare", hidden);

new ResizeObserver(() => {
  stage.size({ width: container.clientWidth || 1, height: container.clientHeight || 1 });
  if (fitted) fit();
}).observe(container);
