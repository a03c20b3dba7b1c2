// This tab's undo and redo stacks. Every edit that an operator makes goes through `performEdit`.

import { getElement, showToast } from "./dom.js";
import { discardEntry, enqueueEdit, findEntry, resolveLabelId, updateEntry } from "./edit_queue.js";
import { store, subscribe, updateStore } from "./store.js";

/**
 * @typedef {object} Action
 * @property {string} description - A noun phrase, such as "the label “chair”".
 * @property {object} edit
 * @property {object} [inverse] - The edit that undoes it, unless `getInverse` derives that.
 * @property {object} [question] - The question that it answers.
 * @property {string} [lastEditId] - Of the edit that last did or undid it.
 */

const HISTORY_STORAGE_KEY = "history";
const MAX_HISTORY_LENGTH = 100;

/** @type {{undo: Action[], redo: Action[]}} */
let stacks = { undo: [], redo: [] };

export function initializeHistory() {
  stacks = JSON.parse(sessionStorage.getItem(HISTORY_STORAGE_KEY)) ?? stacks;
  getElement("undo").onclick = undoAction;
  getElement("redo").onclick = redoAction;
  subscribe(["mapId"], () => {
    const isCurrent = ({ edit }) => !store.mapId || edit.map === store.mapId;
    stacks = { undo: stacks.undo.filter(isCurrent), redo: stacks.redo.filter(isCurrent) };
    saveStacks();
  });
}

/** `options` may hold an Action's `inverse` and `question`. */
export function performEdit(description, edit, options = {}) {
  const queuedEdit = enqueueEdit(edit, description);
  const action = { description, edit: queuedEdit, lastEditId: queuedEdit.id, ...options };
  // An irreversible action stays only while it is the newest, to explain why Undo does nothing.
  const undo = [...stacks.undo.filter(getInverse), action].slice(-MAX_HISTORY_LENGTH);
  stacks = { undo, redo: [] };
  saveStacks();
}

/** Gives up an edit that is not stored. Redo submits it again. */
export function dismissEntry(entry, description) {
  const action = stacks.undo.find(({ lastEditId }) => lastEditId === entry.edit.id);
  stacks.undo = stacks.undo.filter((other) => other !== action);
  revertAction(action ?? { description, edit: entry.edit, lastEditId: entry.edit.id });
}

function undoAction() {
  const action = stacks.undo.pop();
  if (getInverse(action) || findEntry(action.lastEditId)?.status === "refused") {
    revertAction(action);
    if (action.question) updateStore({ view: "answer", question: action.question });
    return;
  }
  showToast(`${action.description} cannot be undone.`, "warning", "history");
  saveStacks();
}

function revertAction(action) {
  const inverse = getInverse(action);
  const mayBeStored = cancelLastEdit(action);
  if (mayBeStored && inverse) {
    const description = `the undoing of ${action.description}`;
    action.lastEditId = enqueueEdit({ ...inverse, map: action.edit.map }, description).id;
  }
  stacks.redo.push(action);
  showToast(`Undid ${action.description}. Redo brings it back.`, "", "history");
  saveStacks();
}

function redoAction() {
  const action = stacks.redo.pop();
  if (cancelLastEdit(action)) {
    const edit = enqueueEdit(action.edit, action.description);
    replaceLabelId(action.edit.id, edit.id);
    Object.assign(action, { edit, lastEditId: edit.id });
  }
  if (action.question && action.question.id === store.question?.id) updateStore({ question: null });
  stacks.undo.push(action);
  showToast(`Redid ${action.description}.`, "", "history");
  saveStacks();
}

/** Stops retries of the action's last edit. Returns whether the mapper may have applied it. */
function cancelLastEdit({ lastEditId }) {
  const entry = findEntry(lastEditId);
  if (entry?.status === "unsent") updateEntry(entry, { undone: true });
  else if (entry) discardEntry(entry);
  return entry?.status !== "refused";
}

/** A label that is added again has a new id, which later actions on it must use. */
function replaceLabelId(oldEditId, newEditId) {
  const oldIds = [oldEditId, resolveLabelId(oldEditId)];
  for (const edit of stacks.redo.flatMap((action) => [action.edit, action.inverse])) {
    if (oldIds.includes(edit?.label)) edit.label = newEditId;
  }
}

/** Returns undefined for an irreversible action. */
function getInverse({ edit, inverse }) {
  if (edit.op === "answer" && !edit.name) return { op: "unskip", request: edit.request };
  if (edit.op === "answer" || edit.op === "label") return { op: "remove_label", label: edit.id };
  return inverse;
}

function saveStacks() {
  for (const [name, title] of [
    ["undo", "Undo"],
    ["redo", "Redo"],
  ]) {
    const action = stacks[name].at(-1);
    getElement(name).disabled = !action;
    getElement(name).title = action ? `${title} ${action.description}` : "";
  }
  sessionStorage.setItem(HISTORY_STORAGE_KEY, JSON.stringify(stacks));
}
