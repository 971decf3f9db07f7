// Files on their way in: photos and saved prompts, chosen or dropped.

import { change, runJob } from "./api.js";
import { byId } from "./dom.js";
import { clearMessages, reporting, tell } from "./messages.js";

const named = (path, file) => `${path}?name=${encodeURIComponent(file.name)}`;

const addPhoto = reporting((file) => change("PUT", named("uploads", file), file));

const loadPrompt = reporting(async (file) => {
  if (await runJob("load_prompt", "PUT", named("prompt", file), file)) {
    tell(`${file.name} is loaded. Press Find to use it.`);
  }
});

const addFiles = reporting(async (files) => {
  clearMessages();
  const button = byId("add-photos");
  const label = button.textContent;
  button.disabled = true;
  for (const [done, file] of files.entries()) {
    button.textContent = `${done} of ${files.length}`;
    await (file.name.endsWith(".pgma") ? loadPrompt(file) : addPhoto(file));
  }
  Object.assign(button, { textContent: label, disabled: false });
  await change("POST", "scan");
});

function chooser(buttonId, inputId, action) {
  const input = byId(inputId);
  byId(buttonId).onclick = () => input.click();
  input.onchange = () => {
    const files = [...input.files];
    input.value = "";
    if (files.length) action(files);
  };
}

let adding = Promise.resolve();
const addInTurn = (files) => (adding = adding.then(() => addFiles(files)));

chooser("add-photos", "photo-files", addInTurn);
chooser("load-prompt", "prompt-file", ([file]) => loadPrompt(file));
addEventListener("dragover", (event) => event.preventDefault());
addEventListener("drop", (event) => {
  event.preventDefault();
  if (event.dataTransfer.files.length) addInTurn([...event.dataTransfer.files]);
});
addEventListener("paste", (event) => {
  if (event.clipboardData.files.length) addInTurn([...event.clipboardData.files]);
});
