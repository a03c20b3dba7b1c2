// DOM helpers. Text is only ever inserted as text nodes, so a class name cannot become markup.

import { capitalize, formatColor } from "./format.js";

const TOAST_DURATION_MS = 7000;
const MAX_TOAST_COUNT = 3;

const renderedDataByList = new WeakMap();

export const getElement = (id) => document.getElementById(id);
export const setPressed = (button, isPressed) => button.setAttribute("aria-pressed", isPressed);

/** Properties that start with "--" are CSS variables. */
export function createElement(tag, properties = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(properties)) {
    if (name.startsWith("--")) element.style.setProperty(name, value);
    else element[name] = value;
  }
  element.append(...children);
  return element;
}

export function createSwatch(rgb) {
  return createElement("i", { className: "swatch", "--color": formatColor(rgb) });
}

export function createIconButton(icon, title, onclick) {
  return createElement(
    "button",
    { className: "icon editing", title, ariaLabel: title, onclick },
    icon,
  );
}

export function createNameTag(name) {
  return createElement("bdi", { className: "name", title: name }, name);
}

/**
 * Rebuilds `list` only if `items` changed, so that a button is not replaced during a tap.
 * `createRow(item, index)` returns one element or an array of them.
 */
export function renderList(list, items, createRow) {
  const serializedItems = JSON.stringify(items);
  if (renderedDataByList.get(list) === serializedItems) return;
  list.replaceChildren(...items.flatMap(createRow));
  renderedDataByList.set(list, serializedItems);
}

/** A toast with a `topic` replaces the previous one with that topic. */
export function showToast(text, className = "", topic = text) {
  const container = getElement("toasts");
  [...container.children].find((other) => other.topic === topic)?.remove();
  const toast = createElement("p", { className, topic }, capitalize(text));
  container.append(toast);
  if (container.children.length > MAX_TOAST_COUNT) container.firstElementChild.remove();
  setTimeout(() => toast.remove(), TOAST_DURATION_MS);
}

/** Shows a modal dialog, and passes its form's fields to `onSubmit` unless it is cancelled. */
export function showDialog(dialog, onSubmit) {
  const form = dialog.querySelector("form");
  form.onsubmit = () => onSubmit(form.elements);
  for (const button of form.querySelectorAll(".cancel")) button.onclick = () => dialog.close();
  dialog.showModal();
}

/** Passes a form's "name" field to `onSubmit`. The field keeps the focus. */
export function bindNameForm(form, onSubmit) {
  form.onsubmit = (event) => {
    event.preventDefault();
    const name = form.elements.name.value.trim();
    form.reset();
    if (name) onSubmit(name);
  };
}
