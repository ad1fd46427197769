// Starts the page. A control calls `actions.js`, which changes `state.js`, from which every view is drawn.

import { connect } from "./actions.js";
import { subscribe } from "./state.js";
import { deleteUnused, keepUntilClosed } from "./stored.js";
import { drawColumns } from "./views/columns.js";
import { drawComparison } from "./views/comparison.js";
import { drawDownloads } from "./views/downloads.js";
import { drawMessages } from "./views/messages.js";
import { drawNext } from "./views/next.js";
import { drawResult } from "./views/result.js";
import { drawSettings } from "./views/settings.js";
import { drawSource } from "./views/source.js";

const VIEWS = [
  drawMessages,
  drawSource,
  drawColumns,
  drawSettings,
  drawResult,
  drawDownloads,
  drawComparison,
  drawNext,
];

VIEWS.forEach(subscribe);
subscribe(deleteUnused);
keepUntilClosed();
connect();
