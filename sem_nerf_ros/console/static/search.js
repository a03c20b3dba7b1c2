// Search of the map by text. A match can be shown in its keyframe, and labelled with the text.

import { drawCloseUp } from "./annotations.js";
import { decodeImage, requestReply } from "./api.js";
import { parseClassName } from "./class_tree.js";
import { createElement, getElement } from "./dom.js";
import { capitalize } from "./format.js";
import { addLabel } from "./label_actions.js";
import { store, subscribe } from "./store.js";
import { showMarker } from "./viewport.js";

const CLOSE_UP_SIZE_PX = 112;
const CLOSE_UP_WIDTH_FRACTION = 0.45; // a thumbnail has too few pixels for a closer crop
const HELP_TEXT = "Describe anything, labelled or not, such as “something to sit on”.";

let searchController = new AbortController();

export function initializeSearch() {
  const form = getElement("search-form");
  form.onsubmit = (event) => {
    event.preventDefault();
    searchText(form.elements.text.value.trim());
  };
  subscribe(["mapId"], () => resetResults(HELP_TEXT));
  subscribe(["panel"], () => {
    if (store.panel === "search") form.elements.text.focus();
  });
}

function resetResults(statusText) {
  searchController.abort();
  searchController = new AbortController();
  getElement("matches").replaceChildren();
  setStatus(statusText);
}

function setStatus(text, severity = "muted") {
  Object.assign(getElement("search-status"), { textContent: text, className: severity });
}

async function searchText(text) {
  resetResults("Searching…");
  const { signal } = searchController;
  try {
    const { matches, map } = await requestReply({ ask: "search", text }, { signal });
    setStatus(describeMatches(matches.length));
    const rows = matches.map((match, index) => createRow({ ...match, map }, index, text));
    getElement("matches").replaceChildren(...rows);
    for (const [index, { keyframe, place }] of matches.entries()) {
      const { parts } = await requestReply({ ask: "thumbnail", keyframe }, { signal });
      const photo = await decodeImage(parts.color);
      drawCloseUp(rows[index].querySelector("canvas"), photo, place, CLOSE_UP_WIDTH_FRACTION);
    }
  } catch (error) {
    if (!signal.aborted) setStatus(capitalize(error.message), "error");
  }
}

function describeMatches(matchCount) {
  if (!matchCount) return "No keyframe has its features yet. Try again in a moment.";
  const isPartial = store.mapState.features.waiting_keyframes > 0;
  return `Best first. Tap one to see it.${isPartial ? " Some keyframes are not searched yet." : ""}`;
}

function createRow({ keyframe, place, point, anchors, map, score }, index, text) {
  const summary = createElement(
    "span",
    { className: "lines" },
    `Match ${index + 1}`,
    createElement("small", {}, `score ${score.toFixed(1)}`),
  );
  const closeUp = createElement("canvas", { width: CLOSE_UP_SIZE_PX, height: CLOSE_UP_SIZE_PX });
  const showButton = createElement("button", { className: "select" }, closeUp, summary);
  showButton.onclick = () => showMarker({ keyframe, place });
  const properties = { className: "editing", title: `Label it “${text}”` };
  const labelButton = createElement("button", properties, "Label");
  labelButton.onclick = () => {
    addLabel({ map, points: [point], anchors }, parseClassName(text));
    showMarker({ keyframe, place });
  };
  return createElement("li", {}, showButton, labelButton);
}
