// The delivery indicator, and the list of the edits that are not stored yet.

import { createElement, createIconButton, getElement, renderList } from "./dom.js";
import { discardEntry, findEntry, updateEntry } from "./edit_queue.js";
import { capitalize, formatCount } from "./format.js";
import { dismissEntry } from "./history.js";
import { changeLabelClass } from "./label_actions.js";
import { store, subscribe } from "./store.js";

export function initializeDelivery() {
  getElement("delivery").onclick = () => getElement("pending-panel").scrollIntoView();
  subscribe(["editEntries", "connectionError"], renderPendingEdits);
  subscribe(["editEntries", "connectionError", "mapState"], renderIndicator);
}

function renderPendingEdits() {
  // On a working connection an unsent edit would appear for only a moment.
  const isListed = ({ status, undone }) =>
    !undone && (status !== "unsent" || store.connectionError);
  const rows = store.editEntries.filter(isListed).map(({ edit, made, ...fields }) => {
    const { name, op, id } = edit;
    return { ...fields, id, description: fields.description ?? `the ${op} “${name ?? ""}”` };
  });
  renderList(getElement("pending-list"), rows.reverse(), createRow);
  getElement("pending-panel").hidden = !rows.length;
}

function createRow({ id, status, description, reason, cause }) {
  const statusText = {
    unsent: "sending…",
    waiting: "waiting until its surface is mapped",
    refused: `not stored: ${reason}`,
  }[status];
  const text = createElement(
    "span",
    { className: "lines" },
    createElement("bdi", { className: "name" }, capitalize(description)),
    createElement("small", { className: status === "refused" ? "error" : "warning" }, statusText),
  );
  const row = createElement("li", {}, text);
  if (status === "refused" && cause === "conflict") {
    row.append(
      createElement("button", { onclick: () => replaceAnswer(findEntry(id)) }, "Use mine"),
    );
  } else if (status === "refused") {
    const retry = () => updateEntry(findEntry(id), { status: "unsent" });
    row.append(createIconButton("↻", "Try again", retry));
  }
  row.append(createIconButton("×", "Discard", () => dismissEntry(findEntry(id), description)));
  return row;
}

function replaceAnswer(entry) {
  const { request, name, class_id } = entry.edit;
  changeLabelClass(request, { name, class_id });
  discardEntry(entry);
}

function renderIndicator() {
  const { severity, text } = getDeliveryStatus();
  Object.assign(getElement("delivery"), { className: severity, textContent: text, title: text });
}

function getDeliveryStatus() {
  const countEntries = (status) => store.editEntries.filter((e) => e.status === status).length;
  const unsentCount = countEntries("unsent");
  const unstoredCount = store.editEntries.length - unsentCount;
  if (store.connectionError) {
    const suffix = unsentCount ? ` · ${formatCount(unsentCount, "edit")} waiting` : "";
    return { severity: "error", text: store.connectionError + suffix };
  }
  if (unsentCount) {
    return { severity: "warning", text: `Sending ${formatCount(unsentCount, "edit")}…` };
  }
  if (unstoredCount) {
    return { severity: "warning", text: `${formatCount(unstoredCount, "edit")} not stored` };
  }
  return { severity: "", text: store.mapState?.isReadOnly ? "Read-only map" : "All stored" };
}
