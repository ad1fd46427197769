// Keeps on the server the datasets, jobs and models that the page is using, and no others.
//
// All are temporary: unlisted, and deleted by the server unless they are renewed. So a crashed tab leaves nothing.

import * as api from "./api.js";

const RENEWAL_MILLISECONDS = 20_000;

let kept = [];

export const listIds = ({ data, job, model }) => [data?.dataset?.id, job, model?.id];

/** A failure needs no answer: what is not deleted expires, and what is lost is sent again when it is needed. */
const setLifetime = (ids, seconds) => ids.length && api.setLifetime(ids, seconds).catch(() => {});

/** Notes what has just been stored, so that it is deleted even if the state never names it. */
export const track = (ids) => kept.push(...ids.filter(Boolean));

export function deleteUnused({ data, result, next, work }) {
  const inFlight = Object.values(work).flatMap(({ held }) => held);
  const used = new Set([...[{ data }, result ?? {}, next ?? {}].flatMap(listIds), ...inFlight]);
  const unused = kept.filter((id) => !used.has(id));
  kept = [...used].filter(Boolean);
  setLifetime(unused, 0);
}

export function keepUntilClosed() {
  setInterval(() => setLifetime(kept, api.LIFETIME_SECONDS), RENEWAL_MILLISECONDS);
  addEventListener("pagehide", () => setLifetime(kept, 0));
}
