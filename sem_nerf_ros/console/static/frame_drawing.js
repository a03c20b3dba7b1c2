// Drawing of a Frame with its overlay and annotations. viewport.js defines Frame and Placement.

import {
  drawLine,
  drawNameTag,
  drawPendingLabel,
  drawQuestionMarker,
  drawStoredLabel,
} from "./annotations.js";
import {
  findClassById,
  findClassByName,
  findReferencedClass,
  getClasses,
  getLeafName,
  isInSubtree,
} from "./class_tree.js";
import { formatColor } from "./format.js";
import { createClassOverlay, createUncertaintyOverlay } from "./overlays.js";
import { store } from "./store.js";

const LINE_WIDTH_PX = 1.5;

let overlayCache = {};

/** `pendingLabels` are { classReference, points }, with points in the viewport's coordinates. */
export function drawFrame(context, frame, placement, pendingLabels) {
  const { scale, left, top } = placement;
  for (const image of [frame.photo, getOverlay(frame)]) {
    if (image) context.drawImage(image, left, top, scale * frame.width, scale * frame.height);
  }
  for (const { color, pixels } of frame.lines ?? []) {
    drawLine(context, toViewportPoints(pixels, placement), { color, width: LINE_WIDTH_PX });
  }
  if (store.displayMode !== "color") drawStoredLabels(context, frame, placement);
  for (const { classReference, points } of pendingLabels) {
    const color = formatColor(findReferencedClass(classReference)?.color);
    if (points.length) drawPendingLabel(context, points, color);
  }
  const markerPixel = findMarkerPixel(
    store.view === "answer" ? store.question : store.marker,
    frame,
  );
  if (markerPixel) drawQuestionMarker(context, toViewportPoints([markerPixel], placement)[0], 1);
}

function findMarkerPixel(marker, frame) {
  if (marker?.labelId) {
    const pixels = frame.marks.find(({ id }) => id === marker.labelId)?.pixels ?? [];
    return pixels[Math.floor(pixels.length / 2)];
  }
  if (!marker || marker.keyframe !== frame.keyframe) return null;
  return [marker.place[0] * frame.width - 0.5, marker.place[1] * frame.height - 0.5];
}

/** Converts a frame's pixel coordinates, in which pixel centres are integers. */
export function toViewportPoints(pixels, { scale, left, top }) {
  return pixels.map(([u, v]) => [left + scale * (u + 0.5), top + scale * (v + 0.5)]);
}

function drawStoredLabels(context, frame, placement) {
  const labels = frame.marks
    .filter((mark) => mark.pixels.length)
    .map((mark) => ({ classId: mark.class, points: toViewportPoints(mark.pixels, placement) }));
  for (const { classId, points } of labels) {
    drawStoredLabel(context, points, formatColor(frame.colors[classId]));
  }
  const taggedNames = new Set();
  const occupiedBoxes = [];
  for (const { classId, points } of labels) {
    const name = findClassById(classId)?.name;
    if (!name || taggedNames.has(name)) continue;
    const isDrawn = drawNameTag(context, points.at(-1), getLeafName(name), occupiedBoxes);
    if (isDrawn) taggedNames.add(name);
  }
}

function getOverlay(frame) {
  const { displayMode, highlightedClassName } = store;
  const isCached =
    overlayCache.frame === frame &&
    overlayCache.displayMode === displayMode &&
    overlayCache.highlightedClassName === highlightedClassName;
  if (!isCached) {
    overlayCache = { frame, displayMode, highlightedClassName, image: createOverlay(frame) };
  }
  return overlayCache.image;
}

function createOverlay(frame) {
  const highlightedIds = getHighlightedIds();
  if (highlightedIds || store.displayMode === "overlay") {
    return createClassOverlay(frame, store.mapState?.minConfidence ?? 0, highlightedIds);
  }
  return store.displayMode === "uncertainty" ? createUncertaintyOverlay(frame) : null;
}

/** Returns the ids of the highlighted class and its descendants, or null if there is none. */
function getHighlightedIds() {
  const rootName = store.highlightedClassName;
  if (!rootName || !findClassByName(rootName)) return null;
  const subtree = getClasses().filter(({ name }) => isInSubtree(name, rootName));
  return new Set(subtree.flatMap(({ ids }) => ids));
}
