// Each module wires up its own part of the page.

import { poll } from "./api.js";
import "./exports.js";
import "./jobs.js";
import "./keys.js";
import { update } from "./store.js";
import "./uploads.js";

update();
poll();
