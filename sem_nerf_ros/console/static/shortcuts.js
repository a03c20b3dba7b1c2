// Keyboard shortcuts. A button declares its key in a data-key attribute.

import { getElement } from "./dom.js";
import { store, updateStore } from "./store.js";

// After a character that is no shortcut, the operator is probably typing outside a text box.
const TYPING_TIMEOUT_MS = 1000;

let lastTypingTime = -Infinity;

export function initializeShortcuts() {
  for (const button of document.querySelectorAll("[data-key]")) {
    const { key } = button.dataset;
    button.title ||= `Key: ${key.length === 1 ? key.toUpperCase() : key}`;
  }
  addEventListener("keydown", handleKeyDown);
}

function handleKeyDown(event) {
  if (document.querySelector("dialog[open]")) return;
  if (event.key === "Escape") {
    document.activeElement.blur();
    updateStore({ activeClass: null, marker: null });
    return;
  }
  const key = getShortcutKey(event);
  if (!key) return;
  const target = findShortcutTarget(key);
  const isCharacter = key.length === 1 && !event.ctrlKey && !event.metaKey;
  if (isCharacter && (!target || event.timeStamp - lastTypingTime < TYPING_TIMEOUT_MS)) {
    lastTypingTime = event.timeStamp;
    return;
  }
  if (!target) return;
  event.preventDefault();
  if (target.matches("input")) target.focus();
  else target.click();
}

/** Returns the data-key value that `event` stands for, or null if it is not a shortcut. */
function getShortcutKey(event) {
  const key = event.key.length === 1 ? event.key.toLowerCase() : event.key;
  const isAutoRepeat = event.repeat && !key.startsWith("Arrow"); // it would answer or undo twice
  const hasModifier = event.ctrlKey || event.metaKey;
  const isHistoryKey = key === "z" || key === "y";
  if (event.altKey || isAutoRepeat || (hasModifier && !isHistoryKey)) return null;
  // An empty text box has nothing of its own to undo, so Ctrl+Z there undoes the last edit.
  if (event.target.matches("input, select") && (!hasModifier || event.target.value)) return null;
  return key === "z" && event.shiftKey ? "y" : key;
}

function findShortcutTarget(key) {
  const isAnswering = store.view === "answer";
  if (key === "n") {
    if (!isAnswering) updateStore({ panel: "classes" });
    return getElement(isAnswering ? "other" : "new-class").elements.name;
  }
  for (const button of document.querySelectorAll("[data-key]")) {
    const isVisible = button.offsetParent !== null;
    if (isVisible && button.dataset.key === key) return button;
  }
  const selector = isAnswering ? "#candidates button" : "#classes .select";
  return document.querySelectorAll(selector)[Number(key) - 1];
}
