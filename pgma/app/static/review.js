// Judging the open photo, and going on to the next.

import { byId, onSingleClick } from "./dom.js";
import { edit, editor, open, prefetch, send, settle } from "./editor.js";
import { clearMessages, complain, reporting, tell } from "./messages.js";
import { describe, listedPhotos, needsReview } from "./photos.js";
import { onChange, photoById, store } from "./store.js";
import { targetToDraw } from "./targets.js";

/** Photos that the user has seen wait until the others have had their turn. */
const seen = new Set();
/** Those whose acceptance is still on its way. */
const leaving = new Set();

function nextToReview() {
  const others = store.photos.filter(
    (photo) => needsReview(photo) && photo.id !== store.photo && !leaving.has(photo.id),
  );
  return (others.find((photo) => !seen.has(photo.id)) ?? others[0])?.id;
}

function neighbour(step) {
  const photos = listedPhotos();
  const place = photos.findIndex((photo) => photo.id === store.photo);
  return photos[place < 0 ? 0 : place + step]?.id;
}

/** The open photo stays open. If this fails, its marks are still its draft. */
export async function acceptMarks() {
  const { photo: id } = store;
  const { history } = editor;
  leaving.add(id);
  try {
    await send(id, "PUT", "example", history.marks);
    if (editor.history === history) settle();
  } finally {
    leaving.delete(id);
  }
}

function acceptAndGoOn() {
  if (!targetToDraw()) return;
  clearMessages();
  const next = nextToReview();
  const accepting = acceptMarks();
  if (next) open(next);
  return accepting;
}

const accept = reporting(async () => {
  if (editor.outlining) await editor.outlining;
  const { history } = editor;
  if (!history) return;
  if (history.isChanged || photoById(store.photo)?.status !== "new") return acceptAndGoOn();
  complain("Nothing is marked. Click or brush over a target, or press Nothing here.");
});

/** One key would otherwise wipe an example, or a draft, for good. */
const acceptAsEmpty = reporting(async () => {
  if (editor.outlining) await editor.outlining;
  if (!editor.history || !targetToDraw()) return;
  const { id, name, status } = photoById(store.photo);
  const { marks, isChanged } = editor.history;
  edit({ cleared: true, strokes: [], boxes: [] });
  await acceptAndGoOn();
  tell(`${name} is accepted as holding nothing.`, async () => {
    if (status === "accepted") await send(id, "PUT", "example", marks);
    else await send(id, "DELETE", "example");
    if (status !== "accepted" && isChanged) await send(id, "PUT", "draft", marks);
    await open(id);
  });
});

const withdraw = reporting(async () => {
  const { id, name } = photoById(store.photo);
  const marks = await send(id, "DELETE", "example");
  tell(`${name} is no longer an example.`, () => send(id, "PUT", "example", marks));
});

const discard = reporting(async () => {
  const { id, name } = photoById(store.photo);
  const { marks } = editor.history;
  await send(id, "DELETE", "draft");
  if (store.photo === id) settle();
  tell(`The changes to ${name} are discarded.`, () => {
    send(id, "PUT", "draft", marks).catch(() => {});
    return open(id);
  });
});

function hint() {
  const has = (status) => store.photos.some((photo) => photo.status === status);
  if (!store.ready || !store.photos.length) return "";
  if (!store.targets.length) return "Start by naming what you are looking for.";
  const hasExamples = has("accepted") || store.targets.some((target) => target.outside);
  if (has("new") && (hasExamples || has("guessed")) && !store.jobs.length) {
    return "Press Find to label the rest.";
  }
  if (has("guessed")) return "Correct the least certain photo and accept it. The rest then improve.";
  if (hasExamples) return has("new") ? "" : "Every photo is accepted. Export them.";
  return "Click it, brush it or box it, and press Accept. Or press Find to go by its name.";
}

function placeholder() {
  if (!store.ready) return store.errors.length ? "The folder cannot be opened." : "Reading the folder…";
  return store.photos.length ? editor.problem : "Drop photos here, or press Add photos.";
}

const openFirst = () =>
  open(photoById(location.hash.slice(1))?.id ?? nextToReview() ?? store.photos[0].id);

onChange(() => {
  const photo = photoById(store.photo);
  if (!photo && store.photos.length && store.connected) return openFirst();
  const { history } = editor;
  const status = photo && describe({ ...photo, draft: history?.isChanged });
  byId("photo-name").textContent = photo?.name ?? "";
  byId("photo-status").textContent = editor.outlining ? "Outlining…" : (status ?? "");
  byId("placeholder").textContent = placeholder();
  byId("hint").textContent = hint();
  byId("canvas").ariaBusy = !history;
  byId("accept").disabled = byId("nothing").disabled = !history;
  byId("discard").hidden = !history?.isChanged;
  byId("withdraw").hidden = photo?.status !== "accepted" || Boolean(history?.isChanged);
  byId("previous").disabled = !neighbour(-1);
  byId("next").disabled = !neighbour(1);
  if (history) {
    seen.add(store.photo);
    prefetch(nextToReview(), neighbour(1));
  }
});

onSingleClick("accept", accept);
onSingleClick("nothing", acceptAsEmpty);
onSingleClick("withdraw", withdraw);
onSingleClick("discard", discard);
byId("previous").onclick = () => open(neighbour(-1));
byId("next").onclick = () => open(neighbour(1));
