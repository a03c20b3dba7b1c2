// The legend, which lists the classes and selects the one to label or answer with.

import { showClassDialog } from "./class_dialog.js";
import {
  findClassById,
  findClassByName,
  findReferencedClass,
  getClasses,
  getLeafName,
  toClassReference,
} from "./class_tree.js";
import {
  bindNameForm,
  createElement,
  createIconButton,
  createNameTag,
  createSwatch,
  getElement,
  renderList,
  setPressed,
} from "./dom.js";
import { formatColor, formatCount } from "./format.js";
import { performEdit } from "./history.js";
import { answerQuestion } from "./question.js";
import { store, subscribe, updateStore } from "./store.js";
import { canLabel, revealViewport } from "./viewport.js";

const SHORTCUT_COUNT = 9;

export function initializeLegend() {
  bindNameForm(getElement("new-class"), addClass);
  subscribe(["mapId"], () => updateStore({ activeClass: null }));
  subscribe(["mapState", "editEntries"], syncActiveClass);
  subscribe(["mapState", "activeClass", "view"], renderLegend);
}

function addClass(name) {
  const existingClass = findClassByName(name);
  if (!existingClass) performEdit(`the new class “${name}”`, { op: "add_class", name });
  if (!canLabel()) return;
  updateStore({ activeClass: existingClass ? toClassReference(existingClass) : { name } });
}

/** Follows the active class's creation, rename or merge, and deselects a name that was refused. */
function syncActiveClass() {
  const { activeClass } = store;
  if (!activeClass) return;
  const current = findReferencedClass(activeClass);
  const isRefused = ({ edit, status }) => status === "refused" && edit.name === activeClass.name;
  if (!current && store.editEntries.some(isRefused)) {
    updateStore({ activeClass: null });
  } else if (
    current &&
    (current.id !== activeClass.class_id || current.name !== activeClass.name)
  ) {
    updateStore({ activeClass: toClassReference(current) });
  }
}

function chooseClass(classReference) {
  if (store.view === "answer") {
    answerQuestion(classReference);
  } else if (canLabel()) {
    const isActive = store.activeClass?.class_id === classReference.class_id;
    updateStore({ activeClass: isActive ? null : classReference });
    revealViewport();
  }
}

function renderLegend() {
  const labelClassIds = Object.values(store.mapState?.labels ?? {});
  const rows = getClasses().map((semanticClass) => {
    const labelCount = labelClassIds.filter((id) => semanticClass.ids.includes(id)).length;
    return { ...semanticClass, labelCount };
  });
  const names = rows.map(({ name }) => name);
  renderList(getElement("classes"), rows, createRow);
  renderList(getElement("class-names"), names, (name) => new Option(name));
  for (const button of getElement("classes").querySelectorAll(".select")) {
    setPressed(button, canLabel() && button.value === store.activeClass?.name);
  }
  getElement("class-help").textContent = getHelpText(rows.length);
}

function getHelpText(classCount) {
  if (!store.mapState) return "The classes appear once the mapper is connected.";
  if (store.mapState.isReadOnly) {
    return classCount ? "Point at a class to pick it out." : "This map has no classes.";
  }
  if (!classCount) return "No classes yet. Answer a question, or type a name below.";
  if (store.view === "answer") return "Tap one to answer with it.";
  return canLabel() ? "Tap one to label with it." : "Tap ⋯ to set a zone or a speed limit.";
}

function createRow(row, index) {
  const { id, name, color, labelCount, keepout, speedLimit } = row;
  const selectButton = createElement(
    "button",
    { className: "select", value: name, onclick: () => chooseClass(toClassReference(row)) },
    createSwatch(color),
    createNameTag(getLeafName(name)),
  );
  if (keepout || speedLimit) {
    const className = `chip ${keepout ? "error" : "warning"}`;
    const text = keepout ? "keep out" : `${speedLimit} m/s`;
    selectButton.append(createElement("small", { className }, text));
  }
  if (labelCount) selectButton.append(createElement("small", {}, formatCount(labelCount, "label")));
  if (index < SHORTCUT_COUNT) selectButton.append(createElement("kbd", {}, index + 1));
  const editButton = createIconButton("⋯", `Edit ${name}`, () =>
    showClassDialog(findClassById(id)),
  );

  const style = { "--depth": name.split("/").length - 1, "--color": formatColor(color) };
  const element = createElement("li", style, selectButton, editButton);
  element.onpointerenter = (event) => {
    if (event.pointerType === "mouse") updateStore({ highlightedClassName: name });
  };
  element.onpointerleave = () => updateStore({ highlightedClassName: null });
  return element;
}
