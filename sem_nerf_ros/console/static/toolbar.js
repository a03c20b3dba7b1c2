// The controls that select the view, the side panel, the display mode and the drag mode.

import { getElement, setPressed } from "./dom.js";
import { store, subscribe, updateStore } from "./store.js";

const SELECTION_STORAGE_KEY = "selection";
const PERSISTENT_KEYS = ["view", "keyframeId", "panel", "displayMode", "showsMapColor"];

export function initializeToolbar() {
  updateStore(JSON.parse(sessionStorage.getItem(SELECTION_STORAGE_KEY)) ?? {});
  subscribe(PERSISTENT_KEYS, () => {
    sessionStorage.setItem(SELECTION_STORAGE_KEY, JSON.stringify(store, PERSISTENT_KEYS));
  });
  bindButtonGroup("views", "view");
  bindButtonGroup("panels", "panel");
  bindButtonGroup("display-modes", "displayMode");
  bindButtonGroup("drag-modes", "dragMode");
  getElement("map-color").onclick = () => updateStore({ showsMapColor: !store.showsMapColor });
  subscribe(["showsMapColor"], () => setPressed(getElement("map-color"), store.showsMapColor));
  subscribe(["view"], applyView);
  subscribe(["panel"], () => showMatchingElements("panels", store.panel));
  subscribe(["displayMode", "view"], () => {
    getElement("scale").hidden = store.displayMode !== "uncertainty" || store.view === "plan";
  });
  subscribe(["mapState"], () => {
    const isReadOnly = Boolean(store.mapState?.isReadOnly);
    document.body.classList.toggle("read-only", isReadOnly);
    if (isReadOnly && store.view === "answer") updateStore({ view: "orbit" });
  });
}

function bindButtonGroup(groupId, storeKey) {
  for (const button of getElement(groupId).children) {
    button.onclick = () => updateStore({ [storeKey]: button.value });
    subscribe([storeKey], () => setPressed(button, button.value === store[storeKey]));
  }
}

/** Of the elements with the attribute `data-<attribute>`, shows those that list `value`. */
function showMatchingElements(attribute, value) {
  for (const element of document.querySelectorAll(`[data-${attribute}]`)) {
    element.hidden = !element.dataset[attribute].includes(value);
  }
}

function applyView() {
  const { view } = store;
  document.body.dataset.view = view;
  showMatchingElements("views", view);
  updateStore({ dragMode: view === "orbit" ? "move" : "draw" });
}
