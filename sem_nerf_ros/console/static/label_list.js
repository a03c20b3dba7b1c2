// All labels of the map, newest first, and the removed ones that can be restored.

import { findClassById, normalizeName } from "./class_tree.js";
import {
  createElement,
  createIconButton,
  createNameTag,
  createSwatch,
  getElement,
  renderList,
} from "./dom.js";
import { getPendingRemovals } from "./edit_queue.js";
import { changeLabelClass, removeLabel, restoreLabel } from "./label_actions.js";
import { promptForClass } from "./name_dialog.js";
import { store, subscribe } from "./store.js";
import { showMarker } from "./viewport.js";

const PAGE_ROW_COUNT = 50;

let maxRowCount = PAGE_ROW_COUNT;

export function initializeLabelList() {
  getElement("label-filter").oninput = renderLabels;
  getElement("label-kind").onchange = renderLabels;
  getElement("more-labels").onclick = () => {
    maxRowCount += PAGE_ROW_COUNT;
    renderLabels();
  };
  subscribe(["editEntries", "mapState", "panel", "marker"], renderLabels);
}

function selectLabels(kind) {
  const { labelDetails = [], removedLabels = [] } = store.mapState ?? {};
  if (kind === "removed") return removedLabels;
  const pendingRemovals = getPendingRemovals();
  const labels = labelDetails.filter(({ id }) => !pendingRemovals.has(id));
  return kind === "orphaned" ? labels.filter(({ isOrphaned }) => isOrphaned) : labels;
}

function renderLabels() {
  if (store.panel !== "labels") return;
  const kind = getElement("label-kind").value;
  const filterText = normalizeName(getElement("label-filter").value);
  const rows = selectLabels(kind)
    .map((label, index) => {
      const { name = "", color } = findClassById(label.classId) ?? {};
      const isSelected = label.id === store.marker?.labelId;
      return { ...label, name, color, number: index + 1, isSelected };
    })
    .filter(({ name }) => normalizeName(name).includes(filterText))
    .reverse();
  const createRow = kind === "removed" ? createRemovedRow : createStoredRow;
  renderList(getElement("label-list"), rows.slice(0, maxRowCount), createRow);
  getElement("more-labels").hidden = rows.length <= maxRowCount;
  getElement("no-labels").hidden = rows.length > 0;
}

function describeLabel({ number, isStroke, keyframe, isOrphaned }) {
  if (isOrphaned) return createElement("small", { className: "warning" }, "its object has left");
  const text = `#${number} · ${isStroke ? "stroke" : "tap"} · keyframe ${keyframe}`;
  return createElement("small", {}, text);
}

function createSummary(label) {
  const text = createElement("span", { className: "lines" }, createNameTag(label.name));
  text.append(describeLabel(label));
  return [createSwatch(label.color), text];
}

function createStoredRow(label) {
  const showButton = createElement(
    "button",
    { className: "select", title: "Show in the picture", ariaPressed: label.isSelected },
    ...createSummary(label),
  );
  showButton.onclick = () => showMarker({ keyframe: label.keyframe, labelId: label.id });
  const changeClass = () =>
    promptForClass(`Change “${label.name}” to`, (target) => changeLabelClass(label.id, target));
  return createElement(
    "li",
    {},
    showButton,
    createIconButton("✎", "Change this label's class", changeClass),
    createIconButton("×", "Remove this label", () => removeLabel(label)),
  );
}

function createRemovedRow(label) {
  const summary = createElement("span", { className: "select" }, ...createSummary(label));
  const restoreButton = createIconButton("↶", "Restore this label", () => restoreLabel(label));
  return createElement("li", {}, summary, restoreButton);
}
