// The list of photos. Only the rows in sight exist, so that thousands cost nothing.

import { byId, element } from "./dom.js";
import { open } from "./editor.js";
import { onChange, store, update } from "./store.js";

const ROW_HEIGHT = 68;
// A row that is only scrolled past should not cost a photo's decoding.
const THUMBNAIL_DELAY = 150;

export const needsReview = (photo) => ["guessed", "new"].includes(photo.status);

const FILTERS = {
  all: ["All, least certain first", () => true],
  review: ["To review", needsReview],
  accepted: ["Examples", (photo) => photo.status === "accepted"],
  draft: ["Changed, not accepted", (photo) => photo.draft],
};

const scroller = byId("scroller");
const list = byId("photos");
const filter = byId("filter");
const rows = new Map();
let scrolledTo = null;

export const listedPhotos = () => store.photos.filter(FILTERS[filter.value][1]);

export function describe(photo) {
  if (photo.status === "skipped") return "Skipped";
  if (photo.draft) return "Changed, not accepted";
  if (photo.status === "new") return "Not labelled yet";
  const counted = (name) => `${(photo.counts[name] ?? 0).toLocaleString("en")} × ${name}`;
  const found = (photo.counts ? photo.found.map(counted) : photo.found).join(", ");
  if (photo.status === "accepted") return `✓ ${found || "nothing here"}`;
  return `${Math.round(photo.certainty * 100)}% sure: ${found || "nothing"}`;
}

function newRow(id) {
  const text = element("span", {}, element("strong"), element("small"));
  const thumbnail = element("div", { className: "thumbnail" });
  const row = element("button", { className: "photo", onclick: () => open(id) }, thumbnail, text);
  row.style.height = `${ROW_HEIGHT}px`;
  rows.set(id, row);
  return row;
}

function showThumbnail(row, { id, revision, status }) {
  if (row.revision === revision || status === "skipped") return;
  row.revision = revision;
  setTimeout(() => {
    if (!row.isConnected || row.revision !== revision) return;
    const onload = () => row.revision === revision && row.firstChild.replaceChildren(image);
    const image = element("img", { alt: "", fetchPriority: "low", onload });
    image.src = `api/photos/${id}/thumbnail?revision=${revision}`;
  }, THUMBNAIL_DELAY);
}

function scrollToOpenPhoto(photos) {
  if (scrolledTo === store.photo) return;
  scrolledTo = store.photo;
  const top = photos.findIndex((photo) => photo.id === store.photo) * ROW_HEIGHT;
  const least = top + ROW_HEIGHT - scroller.clientHeight;
  if (top >= 0) scroller.scrollTop = Math.min(Math.max(scroller.scrollTop, least), top);
}

function renderRows() {
  const photos = listedPhotos();
  list.style.height = `${photos.length * ROW_HEIGHT}px`;
  scrollToOpenPhoto(photos);
  const first = Math.floor(scroller.scrollTop / ROW_HEIGHT);
  const inSight = photos.slice(first, first + Math.ceil(scroller.clientHeight / ROW_HEIGHT) + 1);
  for (const [id, row] of rows) {
    if (inSight.some((photo) => photo.id === id)) continue;
    row.remove();
    rows.delete(id);
  }
  inSight.forEach((photo, place) => {
    const row = rows.get(photo.id) ?? newRow(photo.id);
    if (list.children[place] !== row) list.insertBefore(row, list.children[place] ?? null);
    Object.assign(row, { title: photo.name, ariaCurrent: photo.id === store.photo });
    row.dataset.status = photo.draft ? "draft" : photo.status;
    row.style.top = `${(first + place) * ROW_HEIGHT}px`;
    row.querySelector("strong").textContent = photo.name;
    row.querySelector("small").textContent = describe(photo);
    showThumbnail(row, photo);
  });
}

onChange(() => {
  for (const option of filter.options) {
    const [title, keeps] = FILTERS[option.value];
    const text = `${title} (${store.photos.filter(keeps).length.toLocaleString("en")})`;
    if (option.text !== text) option.text = text;
  }
  renderRows();
});
scroller.onscroll = renderRows;
addEventListener("resize", renderRows);
filter.onchange = () => {
  scroller.scrollTop = 0;
  filter.blur();
  update();
};
