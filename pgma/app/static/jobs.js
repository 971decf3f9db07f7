// Finding, with the progress of any long work and a way to stop it.

import { change } from "./api.js";
import { byId, count, onSingleClick } from "./dom.js";
import { editor } from "./editor.js";
import { clearMessages, reporting, tell } from "./messages.js";
import { acceptMarks } from "./review.js";
import { onChange, store } from "./store.js";
import { addTypedTarget } from "./targets.js";

const STOPPABLE = ["find", "export", "finish"];

const find = reporting(async () => {
  clearMessages();
  addTypedTarget();
  if (editor.outlining) await editor.outlining;
  // Marks that are drawn and not yet accepted are surely meant.
  if (editor.history?.isChanged) await acceptMarks();
  const others = store.photos.filter((photo) => photo.draft && photo.id !== store.photo);
  if (others.length) {
    tell(`Your changes to ${count(others.length, "other photo")} count once you accept them.`);
  }
  await change("POST", "find");
});

function summary() {
  const number = (status) => store.photos.filter((photo) => photo.status === status).length;
  const parts = { accepted: "accepted", guessed: "to review", new: "not labelled yet" };
  return Object.entries(parts)
    .filter(([status]) => number(status))
    .map(([status, words]) => `${number(status).toLocaleString("en")} ${words}`)
    .join(", ");
}

function stageText() {
  const { stage, done, total } = store.progress;
  if (store.stopping) return "Stopping…";
  const text = total ? `${stage}: ${done} of ${total}` : `${stage || "Working"}…`;
  return store.jobs.indexOf("export") > 0 ? `${text} (the export comes next)` : text;
}

onChange(() => {
  const isBusy = store.connected && store.jobs.length > 0;
  const bar = byId("progress");
  bar.hidden = !isBusy;
  if (isBusy && store.progress.total) bar.value = store.progress.done / store.progress.total;
  else bar.removeAttribute("value");
  byId("job").ariaBusy = isBusy;
  byId("stage").textContent = isBusy ? stageText() : summary();
  byId("stop").hidden = !isBusy || !store.jobs.some((job) => STOPPABLE.includes(job));
  byId("find").disabled = !store.ready;
});

onSingleClick("find", find);
onSingleClick("stop", reporting(() => change("POST", "stop")));
