// The main canvas: it polls one source, draws its frames, and turns taps and strokes into labels.

import { longPoll } from "./api.js";
import { findClassById } from "./class_tree.js";
import { createNameTag, createSwatch, getElement, showToast } from "./dom.js";
import { isRepeatedClick } from "./double_click.js";
import { formatPercent } from "./format.js";
import { drawFrame, toViewportPoints } from "./frame_drawing.js";
import { bindGestures } from "./gestures.js";
import { addLabel } from "./label_actions.js";
import { promptForClass } from "./name_dialog.js";
import { MAX_ENCODED_CONFIDENCE } from "./overlays.js";
import { store, subscribe, updateStore } from "./store.js";

/**
 * @typedef {object} Frame
 * @property {number} width
 * @property {number} height
 * @property {CanvasImageSource} photo
 * @property {Uint16Array} classIds - One for each pixel, in row-major order.
 * @property {Uint8Array} confidence - Likewise; 0 where there is no surface.
 * @property {Object<number, number[]>} colors - RGB by class id.
 * @property {{id: string, class: number, pixels: number[][]}[]} marks - The visible stored labels.
 * @property {{color: string, pixels: number[][]}[]} [lines]
 *
 * @typedef {{scale: number, left: number, top: number}} Placement - Of a frame, in CSS pixels.
 *
 * @typedef {object} Source - An ImageSource, CloudSource or PlanSource.
 *   `viewport` is { width, height }.
 * @property {number} [timeoutSeconds]
 * @property {() => object} createRequest
 * @property {(reply) => Promise<void>} handleReply
 * @property {(viewport, isMoving) => Frame | null} getFrame
 * @property {Transform} transform
 * @property {(frame, pixels) => object} createLabelGeometry - The geometry fields of an edit.
 * @property {(edit, frame) => number[][]} getEditPixels - Where an unsent edit is in `frame`.
 * @property {(context, frame, placement) => void} [drawFrame] - For a source that takes no labels,
 *   and whose frames have no classes. It needs neither of the two methods above.
 * @property {(point, placement) => void} [handleTap] - Likewise.
 *
 * @typedef {object} Transform - The zoom, pan or orbit of a source.
 * @property {(frame, viewport) => Placement} computePlacement
 * @property {(dx, dy, isPan, viewport, frame) => void} dragView
 * @property {(factor) => number} zoomView - Zooms about the centre; returns the applied factor.
 * @property {() => void} resetView
 */

const LABELLING_VIEWS = ["live", "keyframes", "orbit"];
const MAX_STROKE_POINTS = 200;
const MOTION_TIMEOUT_MS = 150;
const DIALOG_DELAY_MS = 50; // the click event that follows a tap must not land on the dialog
const MIN_DISPLAYED_CONFIDENCE = 0.01;

const canvas = getElement("viewport-canvas");
const context = canvas.getContext("2d");
/** @type {Source | null} */
let source = null;
let pollController = new AbortController();
let stroke = null; // the frame is not updated while a stroke is being drawn
let motionTimer = null; // set while the operator moves the view
let hoverPoint = null;
let isRedrawScheduled = false;

export function initializeViewport() {
  bindGestures(canvas, {
    canDraw: () => canLabel() && store.dragMode === "draw",
    onStrokeChange(points) {
      stroke = canLabel() ? points : null;
      scheduleRedraw();
    },
    onStrokeComplete: handleStroke,
    onDrag: (dx, dy, isPan) => moveView(() => dragView(dx, dy, isPan)),
    onZoom: (factor, center) => moveView(() => zoomAboutPoint(factor, center)),
    onHover(point) {
      hoverPoint = point;
      renderHoverInfo();
    },
  });
  getElement("fit").onclick = () => moveView(() => source.transform.resetView());
  new ResizeObserver(scheduleRedraw).observe(canvas);
  subscribe(["frame", "mapState"], renderHoverInfo);
  subscribe(
    [
      "displayMode",
      "highlightedClassName",
      "editEntries",
      "question",
      "mapState",
      "marker",
      "view",
    ],
    scheduleRedraw,
  );
}

/** Starts polling `newSource`, which may be null. */
export function setSource(newSource) {
  pollController.abort();
  pollController = new AbortController();
  source = newSource;
  updateStore({ frame: null, viewError: "" });
  scheduleRedraw();
  if (!newSource) return;

  async function handleReply(reply) {
    updateStore({ viewError: reply.error ?? "" });
    if (!reply.error) await newSource.handleReply(reply);
    scheduleRedraw();
  }
  const options = { signal: pollController.signal, timeoutSeconds: newSource.timeoutSeconds };
  longPoll(() => newSource.createRequest(), handleReply, options);
}

/** Whether a tap in the viewport makes a label. */
export function canLabel() {
  return LABELLING_VIEWS.includes(store.view) && !store.mapState?.isReadOnly;
}

/** Scrolls to the viewport, which a phone may have off screen, unless the operator is typing. */
export function revealViewport() {
  if (!document.activeElement.matches("input")) canvas.scrollIntoView({ block: "nearest" });
}

/** Opens the keyframe of `marker`, which store.js defines, and rings it. */
export function showMarker(marker) {
  if (!store.mapState.keyframes.includes(marker.keyframe)) updateStore({ view: "orbit", marker });
  else updateStore({ view: "keyframes", keyframeId: marker.keyframe, marker });
  revealViewport();
}

function getViewportSize() {
  return { width: canvas.clientWidth, height: canvas.clientHeight };
}

function moveView(applyChange) {
  if (!store.frame) return;
  clearTimeout(motionTimer);
  motionTimer = setTimeout(() => {
    motionTimer = null;
    scheduleRedraw();
  }, MOTION_TIMEOUT_MS);
  applyChange();
  scheduleRedraw();
}

/** Zooms about the centre, then pans so that the content under [x, y] stays there. */
function zoomAboutPoint(factor, [x, y]) {
  const viewport = getViewportSize();
  const growth = source.transform.zoomView(factor) - 1;
  const dx = (viewport.width / 2 - x) * growth;
  const dy = (viewport.height / 2 - y) * growth;
  dragView(dx, dy, true);
}

function dragView(dx, dy, isPan) {
  source.transform.dragView(dx, dy, isPan, getViewportSize(), store.frame);
}

/** Returns the frame's { pixel, index } under a viewport point, or null if it has no surface. */
function findSurfacePixel([x, y]) {
  const { width, height, confidence } = store.frame;
  const { scale, left, top } = source.transform.computePlacement(store.frame, getViewportSize());
  const u = (x - left) / scale - 0.5;
  const v = (y - top) / scale - 0.5;
  const isInside = u >= 0 && u <= width - 1 && v >= 0 && v <= height - 1;
  const index = Math.round(v) * width + Math.round(u);
  return isInside && confidence[index] > 0 ? { pixel: [u, v], index } : null;
}

function handleStroke(points) {
  const { frame, mapState } = store;
  if (!frame || mapState.isReadOnly || (points.length === 1 && isRepeatedClick())) return;
  if (canLabel()) {
    labelStroke(points);
  } else if (source.handleTap) {
    const placement = source.transform.computePlacement(frame, getViewportSize());
    setTimeout(source.handleTap.bind(source, points[0], placement), DIALOG_DELAY_MS);
  }
}

function labelStroke(points) {
  const stride = Math.ceil(points.length / MAX_STROKE_POINTS);
  const sampledPoints = points.filter((_, index) => index % stride === 0);
  const pixels = sampledPoints.map((point) => findSurfacePixel(point)?.pixel).filter(Boolean);
  if (!pixels.length) {
    showToast("Nothing is mapped there.", "warning");
    return;
  }
  const { frame } = store;
  const geometry = { map: frame.map, ...source.createLabelGeometry(frame, pixels) };
  const addStrokeLabel = (classReference) => addLabel(geometry, classReference);
  if (store.activeClass) addStrokeLabel(store.activeClass);
  else setTimeout(() => promptForClass("What is this?", addStrokeLabel), DIALOG_DELAY_MS);
}

function renderHoverInfo() {
  const badge = getElement("hover-info");
  const surfacePixel = hoverPoint && store.frame?.classIds ? findSurfacePixel(hoverPoint) : null;
  badge.hidden = !surfacePixel;
  if (!surfacePixel) return;
  const pixelClass = findClassById(store.frame.classIds[surfacePixel.index]);
  const confidence = store.frame.confidence[surfacePixel.index] / MAX_ENCODED_CONFIDENCE;
  if (!pixelClass || confidence <= MIN_DISPLAYED_CONFIDENCE) {
    badge.replaceChildren("unlabelled");
    return;
  }
  const { color, name } = pixelClass;
  badge.replaceChildren(createSwatch(color), createNameTag(name), formatPercent(confidence));
  if (confidence < store.mapState.minConfidence) badge.prepend("perhaps");
}

function scheduleRedraw() {
  if (!isRedrawScheduled) requestAnimationFrame(drawViewport);
  isRedrawScheduled = true;
}

function drawViewport() {
  isRedrawScheduled = false;
  const viewport = getViewportSize();
  let { frame } = store;
  if (!stroke) frame = source?.getFrame(viewport, motionTimer !== null) ?? null;
  resetCanvas(viewport);
  getElement("placeholder").hidden = Boolean(frame);
  if (frame) {
    const placement = source.transform.computePlacement(frame, viewport);
    if (source.drawFrame) source.drawFrame(context, frame, placement);
    else drawFrame(context, frame, placement, getPendingLabels(frame, placement));
  }
  updateStore({ frame });
}

/** Clears the canvas and sizes it in device pixels, with drawing coordinates in CSS pixels. */
function resetCanvas(viewport) {
  const width = Math.round(viewport.width * devicePixelRatio);
  const height = Math.round(viewport.height * devicePixelRatio);
  if (canvas.width !== width || canvas.height !== height) Object.assign(canvas, { width, height });
  context.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
  context.clearRect(0, 0, viewport.width, viewport.height);
}

function getPendingLabels(frame, placement) {
  const entries = store.editEntries.filter(({ status, undone }) => status !== "refused" && !undone);
  const labels = entries.map(({ edit }) => {
    const points = toViewportPoints(source.getEditPixels(edit, frame), placement);
    return { classReference: edit, points };
  });
  if (stroke) labels.push({ classReference: store.activeClass ?? {}, points: stroke });
  return labels;
}
