// Errors, notes and skipped photos, beside the work.

import { change, Offline } from "./api.js";
import { byId, count, element, fill } from "./dom.js";
import { onChange, store } from "./store.js";

const OFFLINE = "The server has stopped. Run pgma app again, and this page carries on.";
const MOST_SHOWN = 20;

let own = [];

function show(message) {
  own = [message, ...own.filter((each) => each.text !== message.text)];
  render();
}

export const tell = (text, undo) => show({ text, undo });

export const complain = (text) => show({ text, isError: true });

export function clearMessages() {
  own = [];
  render();
}

/** Wrap an action, so that its failure becomes a message. */
export const reporting =
  (action) =>
  async (...values) => {
    try {
      return await action(...values);
    } catch (error) {
      if (!(error instanceof Offline)) complain(error.message);
    }
  };

function paragraph(message) {
  const onclick = reporting(async () => {
    await message.undo();
    own = own.filter((each) => each !== message);
    render();
  });
  const undo = message.undo && element("button", { className: "quiet", onclick }, "Undo that");
  return element("p", { role: message.isError ? "alert" : null }, message.text, undo);
}

function render() {
  const errors = store.connected ? store.errors : [OFFLINE, ...store.errors];
  const messages = [
    ...errors.map((text) => ({ text, isError: true })),
    ...own,
    ...store.notes.map((text) => ({ text })),
  ];
  const hidden = messages.length - MOST_SHOWN;
  if (hidden > 0) messages.splice(MOST_SHOWN, hidden, { text: `And ${hidden} more.` });
  fill(byId("messages"), messages, () => messages.map(paragraph));
  byId("dismiss").hidden = !messages.length || !store.connected;

  const [summary, list] = byId("skipped").children;
  byId("skipped").hidden = !store.skipped.length;
  summary.textContent = `${count(store.skipped.length, "file")} skipped`;
  fill(list, store.skipped, () => store.skipped.map((reason) => element("li", {}, reason)));
}

onChange(render);
byId("dismiss").onclick = reporting(() => {
  clearMessages();
  return change("DELETE", "messages");
});
