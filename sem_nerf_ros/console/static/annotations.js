// Drawing of labels, name tags and question markers. Positions are in the context's units.

import { clamp } from "./vectors.js";

const OUTLINE_COLOR = "#0d1117";
const TAG_BACKGROUND_COLOR = "#0d1117cc";
const TAG_FONT = "600 12px Inter, system-ui, sans-serif";
const MAX_TAG_LENGTH = 24;
const TAG_HEIGHT = 20;
const TAG_PADDING = 6;
const TAG_OFFSET = 10; // from its label
const TAG_BASELINE = 14; // from the tag's top
const MIN_TAG_CENTER_Y = 12;
const MIN_LINE_LENGTH = 0.01; // a line of zero length gets no round cap
const PENDING_RING_RADIUS = 10;
const CLOSE_UP_WIDTH_FRACTION = 0.24;
const CLOSE_UP_MARKER_SCALE = 1 / 180; // for each pixel of the canvas's width
const MARKER_RADIUS = 17;
const MARKER_LAYERS = [
  { color: OUTLINE_COLOR, width: 6 },
  { color: "white", width: 3 },
];

/** `style` is { color, width, dashes }. */
export function drawLine(context, points, style) {
  context.beginPath();
  context.moveTo(...points[0]);
  for (const [x, y] of points) context.lineTo(x + MIN_LINE_LENGTH, y);
  strokePath(context, style, "round");
}

/** Draws a solid stroke or dot, for a label that the mapper has stored. */
export function drawStoredLabel(context, points, color) {
  const width = points.length > 1 ? 4 : 9;
  drawLine(context, points, { color: "white", width: width + 4 });
  drawLine(context, points, { color, width });
}

/** Draws a dashed stroke or dot, for a label that the mapper has not stored yet. */
export function drawPendingLabel(context, points, color) {
  drawLine(context, points, { color, width: 5 });
  if (points.length > 1) drawLine(context, points, { color: "white", width: 2, dashes: [2, 7] });
  const ringStyle = { color: "white", width: 2.5, dashes: [5, 4] };
  drawRing(context, points.at(-1), PENDING_RING_RADIUS, ringStyle);
}

export function drawQuestionMarker(context, point, scale) {
  for (const { color, width } of MARKER_LAYERS) {
    drawRing(context, point, MARKER_RADIUS * scale, { color, width: width * scale });
    drawLine(context, [point], { color, width: (width + 1) * scale });
  }
}

/** Fills a square canvas with the part of `photo` around `place`, or clears it without a photo. */
export function drawCloseUp(canvas, photo, place, widthFraction = CLOSE_UP_WIDTH_FRACTION) {
  const context = canvas.getContext("2d");
  context.clearRect(0, 0, canvas.width, canvas.width);
  if (!photo) return;
  const x = place[0] * photo.width;
  const y = place[1] * photo.height;
  const cropSize = Math.min(widthFraction * photo.width, photo.height);
  const left = clamp(x - cropSize / 2, 0, photo.width - cropSize);
  const top = clamp(y - cropSize / 2, 0, photo.height - cropSize);
  const scale = canvas.width / cropSize;
  context.drawImage(photo, left, top, cropSize, cropSize, 0, 0, canvas.width, canvas.width);
  const point = [(x - left) * scale, (y - top) * scale];
  drawQuestionMarker(context, point, CLOSE_UP_MARKER_SCALE * canvas.width);
}

/**
 * Draws `name` beside a point and appends its box to `occupiedBoxes`, unless it would overlap one
 * of them. Returns whether it was drawn.
 */
export function drawNameTag(context, [x, y], name, occupiedBoxes) {
  const text = name.length > MAX_TAG_LENGTH ? `${name.slice(0, MAX_TAG_LENGTH)}…` : name;
  const width = measureTag(context, text);
  const fitsOnRight = x + TAG_OFFSET + width < context.canvas.clientWidth;
  const left = fitsOnRight ? x + TAG_OFFSET : x - TAG_OFFSET - width;
  const centerY = y < 0 ? y : Math.max(y, MIN_TAG_CENTER_Y); // not clipped by the top edge
  const box = { left, top: centerY - TAG_HEIGHT / 2, width };
  if (occupiedBoxes.some((other) => hasOverlap(box, other))) return false;
  occupiedBoxes.push(box);
  drawTag(context, box, text, "white", TAG_BACKGROUND_COLOR);
  return true;
}

/** Draws `text` in inverted colours, centred on a point, and appends its box to `occupiedBoxes`. */
export function drawTitle(context, [x, y], text, occupiedBoxes) {
  const width = measureTag(context, text);
  const box = { left: x - width / 2, top: y - TAG_HEIGHT / 2, width };
  occupiedBoxes.push(box);
  drawTag(context, box, text, OUTLINE_COLOR, "white");
}

function measureTag(context, text) {
  context.font = TAG_FONT;
  return context.measureText(text).width + 2 * TAG_PADDING;
}

function drawTag(context, { left, top, width }, text, textColor, backgroundColor) {
  context.beginPath();
  context.roundRect(left, top, width, TAG_HEIGHT, TAG_PADDING);
  context.fillStyle = backgroundColor;
  context.fill();
  context.fillStyle = textColor;
  context.fillText(text, left + TAG_PADDING, top + TAG_BASELINE);
}

function hasOverlap(a, b) {
  const overlapsVertically = Math.abs(a.top - b.top) < TAG_HEIGHT + 1;
  return overlapsVertically && a.left < b.left + b.width && b.left < a.left + a.width;
}

function drawRing(context, [x, y], radius, style) {
  context.beginPath();
  context.arc(x, y, radius, 0, 2 * Math.PI);
  strokePath(context, style, "butt");
}

function strokePath(context, { color, width, dashes = [] }, lineCap) {
  Object.assign(context, { strokeStyle: color, lineWidth: width, lineCap, lineJoin: "round" });
  context.setLineDash(dashes);
  context.stroke();
}
