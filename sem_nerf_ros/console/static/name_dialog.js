// The dialog that asks for a class: an existing one to tap, or a name to type.

import { getClasses, parseClassName, toClassReference } from "./class_tree.js";
import { createElement, createNameTag, createSwatch, getElement, showDialog } from "./dom.js";

/** Passes a ClassReference to `onChoice`, unless the dialog is cancelled. */
export function promptForClass(title, onChoice) {
  const dialog = getElement("name-dialog");
  const buttons = getClasses().map((semanticClass) => {
    const { color, name } = semanticClass;
    const button = createElement("button", { type: "button" }, createSwatch(color));
    button.append(createNameTag(name));
    button.onclick = () => {
      dialog.close();
      onChoice(toClassReference(semanticClass));
    };
    return button;
  });
  dialog.querySelector("h2").textContent = title;
  dialog.querySelector("form").reset();
  getElement("class-choices").replaceChildren(...buttons);
  showDialog(dialog, (fields) => onChoice(parseClassName(fields.name.value.trim())));
}
