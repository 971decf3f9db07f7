// Files on their way out: the formats for other tools, a zip of the results, and the prompt.

import { runJob } from "./api.js";
import { byId, count, element, onSingleClick } from "./dom.js";
import { reporting, tell } from "./messages.js";
import { store } from "./store.js";

const TITLES = {
  png: "Masks as PNG",
  overlay: "Overlays, with a contact sheet",
  coco: "COCO JSON",
  yolo: "YOLO, for Ultralytics",
  labelme: "LabelMe",
  "coco-dataset": "COCO with images, for CVAT",
  voc: "PASCAL VOC masks, for CVAT",
  "label-studio": "Label Studio",
  objects: "Objects: images of ids, and a table of measurements",
  imagej: "ImageJ ROIs",
  qupath: "QuPath GeoJSON",
};

const dialog = byId("export");

const download = (name) => element("a", { href: `api/downloads/${name}`, download: name }).click();

function leftOut() {
  const unlabelled = store.photos.filter((photo) => photo.status === "new").length;
  const drafts = store.photos.filter((photo) => photo.draft).length;
  const parts = [
    unlabelled && `${count(unlabelled, "photo")} not labelled yet`,
    drafts && `your changes to ${count(drafts, "photo")}, until you accept them`,
  ].filter(Boolean);
  return parts.length ? `Left out: ${parts.join(", and ")}.` : "";
}

byId("open-export").onclick = () => {
  if (!store.ready) return;
  byId("out").textContent = store.out;
  // The folder keeps up every format that it has.
  const choices = Object.entries(store.formats).map(([value, has]) => {
    const box = element("input", { type: "checkbox", value, checked: has, disabled: has });
    return element("label", {}, box, TITLES[value] ?? value);
  });
  byId("formats").replaceChildren(...choices);
  byId("left-out").textContent = leftOut();
  dialog.returnValue = "";
  dialog.showModal();
};

dialog.onclose = reporting(async () => {
  if (!dialog.returnValue) return;
  const formats = [...dialog.querySelectorAll(":checked")].map((box) => box.value);
  const asZip = dialog.returnValue === "download";
  if (!(await runJob("export", "POST", "export", { formats, download: asZip }))) return;
  if (asZip) download("results.zip");
  else tell(`Exported to ${store.out}.`);
});

onSingleClick(
  "save-prompt",
  reporting(async () => {
    if (await runJob("save_prompt", "POST", "prompt")) download("prompt.pgma");
  }),
);
