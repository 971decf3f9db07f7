// What the page knows: the server's last word, and the user's own choices.

export const store = {
  ready: false,
  connected: true,
  counting: false,
  photos: [],
  targets: [],
  colours: [],
  jobs: [],
  errors: [],
  notes: [],
  skipped: [],
  /** The id of the open photo, and the name of the target that is being drawn. */
  photo: null,
  target: null,
};

const listeners = [];

export const onChange = (listener) => listeners.push(listener);

export function update(changes = {}) {
  Object.assign(store, changes);
  for (const listener of listeners) listener();
}

export const photoById = (id) => store.photos.find((photo) => photo.id === id);

export const colourOf = (name) =>
  store.colours[store.targets.findIndex((target) => target.name === name)] ?? "#ccc";
