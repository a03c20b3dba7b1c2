// The undoable edits of labels. `classReference` is defined in class_tree.js.

import { findClassById, toClassReference } from "./class_tree.js";
import { showToast } from "./dom.js";
import { performEdit } from "./history.js";
import { store } from "./store.js";

/** `geometry` holds the edit's `map`, and its points or pixels. */
export function addLabel(geometry, classReference) {
  const edit = { op: "label", ...geometry, ...classReference };
  performEdit(`the label “${classReference.name}”`, edit);
}

export function removeLabel({ id: label, classId }) {
  const name = findClassById(classId)?.name;
  const inverse = { op: "revise_label", label };
  performEdit(`the removal of a label “${name}”`, { op: "remove_label", label }, { inverse });
  showToast(`Removed a label “${name}”. Undo brings it back.`, "", "history");
}

export function restoreLabel({ id: label, classId }) {
  const description = `the restoring of a label “${findClassById(classId)?.name}”`;
  const inverse = { op: "remove_label", label };
  performEdit(description, { op: "revise_label", label }, { inverse });
}

export function changeLabelClass(label, classReference) {
  const previousClass = findClassById(store.mapState.labels[label]);
  const edit = { op: "revise_label", label };
  const inverse = previousClass
    ? { ...edit, ...toClassReference(previousClass) }
    : { op: "remove_label", label };
  const description = `the change of a label to “${classReference.name}”`;
  performEdit(description, { ...edit, ...classReference }, { inverse });
}
