// Runs what takes time. Work of different kinds runs side by side, and new work replaces only that of its own kind.

import { Refusal } from "./api.js";
import { state, update } from "./state.js";
import { track } from "./stored.js";

class Work {
  #controller = new AbortController();
  signal = this.#controller.signal;
  /** How much is done, from 0 to 1, where that is known. */
  share = null;
  /** The ids of the stored things that must outlast it. */
  held = [];

  constructor(label) {
    this.label = label;
  }

  abort() {
    this.#controller.abort();
  }

  report(label, share = null) {
    Object.assign(this, { label, share });
    update({});
  }

  hold(...ids) {
    this.held.push(...ids);
    track(ids);
  }

  release(id) {
    this.held = this.held.filter((each) => each !== id);
    update({});
  }

  /** Work that was stopped must change nothing, even if its answer had already arrived. */
  commit(changes) {
    this.signal.throwIfAborted();
    update(changes);
  }
}

export async function perform(kind, label, task) {
  const work = new Work(label);
  state.work[kind]?.abort();
  update({ work: { ...state.work, [kind]: work }, problem: null });
  try {
    await task(work);
  } catch (error) {
    if (work.signal.aborted) return;
    if (error.status === 401) update({ keyRequest: { resume: () => perform(kind, label, task) } });
    else update({ problem: error.message });
    if (!(error instanceof Refusal)) throw error;
  } finally {
    update({ work: Object.fromEntries(Object.entries(state.work).filter(([, each]) => each !== work)) });
  }
}

export function stop(...kinds) {
  for (const kind of kinds) state.work[kind]?.abort();
  update({ work: Object.fromEntries(Object.entries(state.work).filter(([kind]) => !kinds.includes(kind))) });
}
