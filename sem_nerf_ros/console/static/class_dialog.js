// The dialog that changes a class's properties in one edit, or merges the class into another.

import {
  findClassById,
  findClassByName,
  getClasses,
  getLeafName,
  getParentName,
  isInSubtree,
} from "./class_tree.js";
import { getElement, showDialog } from "./dom.js";
import { performEdit } from "./history.js";

const NO_CLASS_ID = 0;

export function showClassDialog(semanticClass) {
  const dialog = getElement("class-dialog");
  const form = dialog.querySelector("form");
  const fields = form.elements;
  const otherClasses = getClasses().filter(({ name }) => !isInSubtree(name, semanticClass.name));
  const findMergeTarget = () => otherClasses.find(({ id }) => id === Number(fields.merge.value));
  setOptions(fields.parent, "Nothing: a top class", otherClasses);
  setOptions(fields.merge, "Nothing: keep it apart", otherClasses);
  writeFields(fields, semanticClass);
  const oldValues = readFields(fields);

  form.oninput = () => renderValidation(fields, semanticClass, findMergeTarget());
  form.oninput();
  showDialog(dialog, () => {
    const mergeTarget = findMergeTarget();
    if (mergeTarget) mergeClasses(semanticClass, mergeTarget);
    else updateClass(semanticClass, oldValues, readFields(fields));
  });
}

function mergeClasses({ name, ids }, target) {
  const edit = { op: "merge_classes", name, ids, into: target.name, into_ids: target.ids };
  performEdit(`the merge of “${name}” into “${target.name}”`, edit);
}

/** Sends only the changed fields, so that another operator's changes to the others remain. */
function updateClass({ id, name }, oldValues, newValues) {
  const edit = { op: "update_class", class_id: id };
  const inverse = { ...edit };
  const isChanged = (key) => String(oldValues[key]) !== String(newValues[key]);
  const changedKeys = Object.keys(newValues).filter(isChanged);
  for (const key of changedKeys) {
    edit[key] = newValues[key];
    inverse[key] = oldValues[key];
  }
  if (changedKeys.length) performEdit(`the change to the class “${name}”`, edit, { inverse });
}

function setOptions(select, emptyText, classes) {
  const options = classes.map(({ name, id }) => new Option(name, id));
  select.replaceChildren(new Option(emptyText, NO_CLASS_ID), ...options);
}

function writeFields(fields, { name, color, description, keepout, speedLimit }) {
  fields.name.value = getLeafName(name);
  fields.parent.value = findClassByName(getParentName(name))?.id ?? NO_CLASS_ID;
  fields.color.value = formatHexColor(color);
  fields.description.value = description;
  fields.keepout.checked = keepout;
  fields.speed.value = speedLimit ?? "";
}

/** Returns the fields of an `update_class` edit. */
function readFields(fields) {
  return {
    leaf_name: fields.name.value.trim(),
    parent_id: Number(fields.parent.value),
    color: parseHexColor(fields.color.value),
    description: fields.description.value.trim(),
    keepout: fields.keepout.checked,
    speed_limit: fields.speed.value ? Number(fields.speed.value) : null,
  };
}

function renderValidation(fields, { id, name }, mergeTarget) {
  const values = readFields(fields);
  const newName = [findClassById(values.parent_id)?.name, values.leaf_name].filter(Boolean);
  const existingClass = findClassByName(newName.join("/"));
  const isNameTaken = !mergeTarget && existingClass !== undefined && existingClass.id !== id;
  let warning = "";
  if (mergeTarget) {
    warning = `All of “${name}” becomes “${mergeTarget.name}”. This cannot be undone.`;
  } else if (isNameTaken) {
    warning = `“${existingClass.name}” exists already. To join the two, choose it under Merge into.`;
  }
  getElement("class-warning").textContent = warning;
  fields.properties.disabled = Boolean(mergeTarget);
  fields.apply.disabled = isNameTaken;
  fields.apply.textContent = mergeTarget ? "Merge" : "Apply";
}

function formatHexColor(rgb) {
  return `#${rgb.map((value) => value.toString(16).padStart(2, "0")).join("")}`;
}

function parseHexColor(text) {
  return text.match(/\w\w/g).map((digits) => parseInt(digits, 16));
}
