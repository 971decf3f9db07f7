// The open photo and its marks. Every change is sent to the server as a draft.

import { change, isSending, loadImage, Offline, poll, request } from "./api.js";
import * as canvas from "./canvas.js";
import { History } from "./history.js";
import { reporting } from "./messages.js";
import { onChange, photoById, store, update } from "./store.js";

/**
 * `history` is null until the photo is shown, and `problem` says why it cannot be. `outlining` is a
 * promise while some click is still on its way to becoming a mark.
 */
export const editor = { history: null, mask: null, problem: "", isDrawing: false, outlining: null };

/** What the shown marks came from, so that a newer result can replace them. */
let shownFrom = null;
let unsaved = false;
let loads = 0;
/** By photo id, the previews that are loaded in advance. */
let ahead = new Map();
/** By photo id, the last change that was sent. */
const sent = new Map();

const origin = () =>
  JSON.stringify([photoById(store.photo)?.revision, store.targets.map((each) => each.name)]);

export function send(id, method, what, body) {
  const sending = change(method, `photos/${id}/${what}`, body);
  sent.set(id, sending.catch(() => {}));
  return sending;
}

const previewOf = (id) => ahead.get(id) ?? loadImage(`api/photos/${id}/image`).catch(() => null);

export function prefetch(...ids) {
  ahead = new Map([...new Set(ids)].filter(Boolean).map((id) => [id, previewOf(id)]));
}

async function fetchMarks(id) {
  await sent.get(id);
  const { marks, mask, draft } = await request("GET", `photos/${id}/marks`);
  return { history: new History(marks, draft), mask: mask && (await loadImage(mask)) };
}

export function redraw() {
  const { marks } = editor.history;
  const without = (box) => edit({ boxes: marks.boxes.filter((each) => each !== box) });
  canvas.showMarks(marks, editor.mask, without);
}

async function save() {
  const { history } = editor;
  unsaved = false;
  try {
    if (history.isChanged) await send(store.photo, "PUT", "draft", history.marks);
    else await send(store.photo, "DELETE", "draft");
  } catch (error) {
    unsaved ||= history === editor.history;
    throw error;
  }
}

const changing = (action) =>
  reporting((...values) => {
    if (!editor.history) return;
    action(editor.history, ...values);
    redraw();
    update();
    return save();
  });

export const edit = changing((history, changes) => history.push(changes));
export const undo = changing((history) => history.undo());
export const redo = changing((history) => history.redo());

/** Call it once the marks have been accepted or given up. */
export function settle() {
  editor.history &&= new History(editor.history.marks, false);
  unsaved = false;
  shownFrom = null;
}

export const open = reporting(async (id) => {
  if (editor.outlining) await editor.outlining;
  if (unsaved && photoById(store.photo)) await save();
  unsaved = false;
  const load = (loads += 1);
  const before = { photo: store.photo, history: editor.history };
  const preview = previewOf(id);
  ahead.delete(id);
  Object.assign(editor, { history: null, problem: "" });
  update({ photo: id });
  const from = origin();
  try {
    const [loaded, image] = await Promise.all([fetchMarks(id), preview]);
    if (load !== loads) return;
    if (!image) throw new Error("This photo cannot be shown.");
    const full = () => loadImage(`api/photos/${id}/image?full=true`).catch(() => null);
    canvas.showPhoto(image, loaded.history.marks.size, full);
    Object.assign(editor, loaded);
    shownFrom = from;
    redraw();
  } catch (error) {
    if (load !== loads) return;
    if (error instanceof Offline) {
      editor.history = before.history;
      return update({ photo: before.history && before.photo });
    }
    editor.problem = error.message;
    poll();
  }
  history.replaceState(null, "", `#${id}`);
  update();
});

/** Show a newer result, but never in place of marks that the user is at work on. */
const refresh = reporting(async () => {
  const shown = editor.history;
  const isFree = () =>
    editor.history === shown && !shown.isChanged && !editor.isDrawing && !editor.outlining;
  if (!shown || !isFree() || isSending() || shownFrom === origin()) return;
  const from = (shownFrom = origin());
  const loaded = await fetchMarks(store.photo);
  if (from !== shownFrom) return;
  if (!isFree()) return void (shownFrom = null);
  if (String(loaded.history.marks.size) !== String(shown.marks.size)) return open(store.photo);
  Object.assign(editor, loaded);
  redraw();
  update();
});

let wasConnected = true;
onChange(() => {
  const isBack = store.connected && !wasConnected;
  wasConnected = store.connected;
  if (isBack) ahead.clear();
  if (isBack && unsaved) reporting(save)();
  else if (store.connected && photoById(store.photo)) refresh();
});

addEventListener("beforeunload", (event) => {
  if (unsaved || isSending() || editor.outlining) event.preventDefault();
});
