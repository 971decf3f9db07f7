// Talking to the server. Changes go one at a time and in order.

import { store, update } from "./store.js";

export class Offline extends Error {}

const BUSY_POLL = 400;
const IDLE_POLL = 2000;

export async function request(method, path, body) {
  const isJson = body !== undefined && !(body instanceof Blob);
  let response;
  let text;
  try {
    response = await fetch(`api/${path}`, {
      method,
      body: isJson ? JSON.stringify(body) : body,
      headers: isJson ? { "Content-Type": "application/json" } : {},
    });
    text = await response.text();
  } catch {
    // The browser gives no reason, and a dropped file that it cannot read fails like this too.
    if (body instanceof Blob) throw new Error(`${body.name} could not be sent.`);
  }
  // Another folder's server refuses this page.
  if (text === undefined || response.status === 403) {
    update({ connected: false });
    throw new Offline();
  }
  if (response.ok) return JSON.parse(text);
  if (response.status === 400) throw new Error(JSON.parse(text).error);
  throw new Error(`The server failed (${response.status}). Its terminal may say why.`);
}

let queue = Promise.resolve();
let pending = 0;
let epoch = 0;
let timer;

export const isSending = () => pending > 0;

export function change(method, path, body) {
  pending += 1;
  epoch += 1;
  const sent = queue
    .then(() => request(method, path, body))
    .finally(() => {
      pending -= 1;
      if (!pending) poll();
    });
  queue = sent.catch(() => {});
  return sent;
}

export async function poll() {
  clearTimeout(timer);
  const asked = (epoch += 1);
  const state = await request("GET", `state?known=${store.version ?? ""}`).catch(() => null);
  // An answer from before a change would undo it on the page. That change polls again.
  if (asked !== epoch || pending) return;
  timer = setTimeout(poll, state?.jobs.length ? BUSY_POLL : IDLE_POLL);
  if (state) update({ ...state, connected: true });
}

/** Start a job, and give whether it ran to its end. The server reports its errors. */
export async function runJob(job, method, path, body) {
  await change(method, path, body);
  for (;;) {
    const { jobs, succeeded } = await request("GET", "jobs");
    if (!jobs.includes(job)) return succeeded.includes(job);
    await new Promise((resolve) => setTimeout(resolve, BUSY_POLL));
  }
}

export async function loadImage(address) {
  const image = new Image();
  image.src = address;
  await image.decode();
  return image;
}
