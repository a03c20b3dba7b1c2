// Edits that the mapper has not stored yet. Each stays in localStorage, and is resent, until it is
// stored or discarded. All tabs share the entries; the mapper deduplicates edits by id.

import { RETRY_DELAY_S, RequestRejectedError, generateId, sendRequest, sleep } from "./api.js";
import { showToast } from "./dom.js";
import { store, subscribe, updateStore } from "./store.js";

/**
 * Entries persist in the browser's storage, so their keys and statuses must not be renamed.
 *
 * @typedef {object} EditEntry
 * @property {object} edit - The edit as it is sent to the mapper.
 * @property {number} made - Its creation time in milliseconds, strictly increasing.
 * @property {"unsent" | "waiting" | "refused"} status - "waiting" is for its surface to be mapped.
 * @property {string} [description]
 * @property {string} [reason] - Why the mapper rejected the edit.
 * @property {string} [cause] - The reply's code for that reason.
 * @property {boolean} [undone] - Whether its inverse has been queued.
 */

const ENTRY_KEY_PREFIX = "edit:";
const LABEL_IDS_STORAGE_KEY = "label-ids";
const MAX_LABEL_ID_COUNT = 500;
const SURFACE_RETRY_INTERVAL_MS = 2000;

/** @type {Map<string, EditEntry>} By edit id. */
const entries = new Map();
const retryTimesByEditId = new Map();
let isSending = false;

export const findEntry = (editId) => entries.get(editId);
export const getEntries = (status) => store.editEntries.filter((entry) => entry.status === status);

export function initializeEditQueue() {
  Object.keys(localStorage).forEach(loadEntry);
  addEventListener("storage", ({ key }) => loadEntry(key ?? ""));
  subscribe(["mapState"], flushQueue);
  addEventListener("beforeunload", (event) => {
    if (getEntries("unsent").length) event.preventDefault();
  });
}

/** Returns the queued edit, which has a new id. */
export function enqueueEdit(edit, description) {
  const previousTime = store.editEntries.at(-1)?.made ?? 0;
  const entry = {
    edit: { map: store.mapState?.map, ...edit, id: generateId() },
    made: Math.max(Date.now(), previousTime + 1),
    description,
  };
  updateEntry(entry, { status: "unsent" });
  return entry.edit;
}

export function updateEntry(entry, changes) {
  entries.set(entry.edit.id, Object.assign(entry, changes));
  try {
    localStorage.setItem(ENTRY_KEY_PREFIX + entry.edit.id, JSON.stringify(entry));
  } catch {
    showToast("The browser's storage is full. Keep this page open until all is stored.", "warning");
  }
  publishEntries();
}

export function discardEntry({ edit }) {
  entries.delete(edit.id);
  retryTimesByEditId.delete(edit.id);
  localStorage.removeItem(ENTRY_KEY_PREFIX + edit.id);
  publishEntries();
}

/** An answer is stored under its question's id. Any other label has its edit's id. */
export function resolveLabelId(editId) {
  return new Map(loadLabelIds()).get(editId) ?? editId;
}

/** Returns the ids of the labels whose removal is queued. */
export function getPendingRemovals() {
  const removals = getEntries("unsent").filter(({ edit }) => edit.op === "remove_label");
  return new Set(removals.map(({ edit }) => resolveLabelId(edit.label)));
}

function loadLabelIds() {
  return JSON.parse(localStorage.getItem(LABEL_IDS_STORAGE_KEY) ?? "[]");
}

function loadEntry(storageKey) {
  if (!storageKey.startsWith(ENTRY_KEY_PREFIX)) return;
  const editId = storageKey.slice(ENTRY_KEY_PREFIX.length);
  const entry = JSON.parse(localStorage.getItem(storageKey));
  if (entry) entries.set(editId, entry);
  else entries.delete(editId);
  publishEntries();
}

function publishEntries() {
  updateStore({ editEntries: [...entries.values()].sort((a, b) => a.made - b.made) });
  queueMicrotask(flushQueue); // after start-up has loaded every entry, so that they go in order
}

function findNextEntry() {
  const isRetryDue = ({ edit }) => Date.now() >= (retryTimesByEditId.get(edit.id) ?? 0);
  return getEntries("unsent")[0] ?? getEntries("waiting").find(isRetryDue);
}

async function flushQueue() {
  if (isSending) return;
  isSending = true;
  for (let entry = findNextEntry(); entry; entry = findNextEntry()) await sendEdit(entry.edit);
  isSending = false;
}

async function sendEdit(edit) {
  const resolvedEdit = edit.label ? { ...edit, label: resolveLabelId(edit.label) } : edit;
  try {
    handleReply(edit.id, await sendRequest({ ask: "edit", edit: resolvedEdit }));
  } catch (error) {
    if (error instanceof RequestRejectedError)
      return handleReply(edit.id, { error: error.message });
    updateStore({ connectionError: error.message });
    await sleep(RETRY_DELAY_S);
  }
}

function handleReply(editId, { label, error, cause }) {
  if (label && label !== editId) {
    const labelIds = [...loadLabelIds(), [editId, label]].slice(-MAX_LABEL_ID_COUNT);
    localStorage.setItem(LABEL_IDS_STORAGE_KEY, JSON.stringify(labelIds));
  }
  const entry = entries.get(editId); // another tab may have changed or removed it
  if (!entry) return;
  if (!error || entry.undone) {
    discardEntry(entry);
  } else if (cause === "no_surface") {
    retryTimesByEditId.set(editId, Date.now() + SURFACE_RETRY_INTERVAL_MS);
    if (entry.reason !== error || entry.status !== "waiting")
      updateEntry(entry, { status: "waiting", reason: error });
  } else {
    showToast(`Not stored: ${error}`, "error");
    updateEntry(entry, { status: "refused", reason: error, cause });
  }
}
