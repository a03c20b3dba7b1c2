// The strip of keyframes. Only visible thumbnails are fetched, one at a time.

import { RETRY_DELAY_S, decodeImage, sendRequest, sleep } from "./api.js";
import { createElement, getElement, setPressed } from "./dom.js";
import { store, subscribe, updateStore } from "./store.js";

const buttonsByKeyframeId = new Map();
const pendingButtons = new Set(); // visible, and without a thumbnail
const visibilityObserver = new IntersectionObserver(handleVisibilityChanges);
let renderedMapId = null;
let isLoading = false;

export function initializeKeyframes() {
  getElement("earlier").onclick = () => moveSelection(-1);
  getElement("later").onclick = () => moveSelection(1);
  subscribe(["mapState"], renderStrip);
  subscribe(["keyframeId", "view"], renderSelection);
}

function moveSelection(offset) {
  const keyframeIds = store.mapState?.keyframes ?? [];
  const index = keyframeIds.indexOf(store.keyframeId) + offset;
  updateStore({ keyframeId: keyframeIds[index] ?? store.keyframeId });
}

function renderStrip() {
  const keyframeIds = new Set(store.mapState?.keyframes);
  const isSameMap = renderedMapId === store.mapState?.map;
  renderedMapId = store.mapState?.map;
  for (const keyframeId of buttonsByKeyframeId.keys()) {
    if (!isSameMap || !keyframeIds.has(keyframeId)) removeButton(keyframeId);
  }
  for (const keyframeId of keyframeIds) {
    if (!buttonsByKeyframeId.has(keyframeId)) addButton(keyframeId);
  }
  if (store.mapState && !keyframeIds.has(store.keyframeId)) {
    updateStore({ keyframeId: [...keyframeIds].at(-1) ?? null });
  } else if (!isSameMap) {
    renderSelection();
  }
}

function addButton(keyframeId) {
  const canvas = createElement("canvas", { width: 1, height: 1 });
  const properties = { value: keyframeId, ariaLabel: `Keyframe ${keyframeId}` };
  const button = createElement("button", properties, canvas);
  button.onclick = () => updateStore({ keyframeId });
  buttonsByKeyframeId.set(keyframeId, button);
  getElement("thumbnails").append(button);
  visibilityObserver.observe(button);
}

function removeButton(keyframeId) {
  const button = buttonsByKeyframeId.get(keyframeId);
  stopObserving(button);
  buttonsByKeyframeId.delete(keyframeId);
  button.remove();
}

function stopObserving(button) {
  visibilityObserver.unobserve(button);
  pendingButtons.delete(button);
}

function renderSelection() {
  for (const [keyframeId, button] of buttonsByKeyframeId) {
    setPressed(button, keyframeId === store.keyframeId);
  }
  const selectedButton = buttonsByKeyframeId.get(store.keyframeId);
  selectedButton?.scrollIntoView({ block: "nearest", inline: "nearest" });
}

function handleVisibilityChanges(changes) {
  for (const { target, isIntersecting } of changes) {
    if (isIntersecting) pendingButtons.add(target);
    else pendingButtons.delete(target);
  }
  loadPendingThumbnails();
}

async function loadPendingThumbnails() {
  if (isLoading) return;
  isLoading = true;
  while (pendingButtons.size) {
    const [button] = pendingButtons;
    try {
      await loadThumbnail(button);
      stopObserving(button);
    } catch {
      await sleep(RETRY_DELAY_S);
    }
  }
  isLoading = false;
}

async function loadThumbnail(button) {
  const reply = await sendRequest({ ask: "thumbnail", keyframe: Number(button.value) });
  const image = await decodeImage(reply.parts.color);
  const canvas = button.firstChild;
  canvas.width = image.width;
  canvas.height = image.height;
  canvas.getContext("2d").drawImage(image, 0, 0);
}
