// Class ids and confidence, as translucent layers over the colour image.

import { decompress } from "./api.js";
import { createElement } from "./dom.js";

export const MAX_ENCODED_CONFIDENCE = 249;

const CLASS_ID_COUNT = 65536;
const FILL_ALPHA = 140;
const OUTLINE_ALPHA = 235;
const UNCERTAINTY_ALPHA = 185;
const DIMMED_PIXEL = packPixel(7, 9, 13, 170);
// From certain to uncertain. style.css draws the same scale.
const UNCERTAINTY_COLORS = [
  [20, 20, 80],
  [200, 60, 120],
  [255, 230, 70],
];
const UNCERTAINTY_PALETTE = Int32Array.from({ length: 256 }, (_, confidence) =>
  computeUncertaintyPixel(confidence),
);

/** Returns the int32 whose little-endian bytes are RGBA, the layout of ImageData. */
export function packPixel(red, green, blue, alpha) {
  return (alpha << 24) | (blue << 16) | (green << 8) | red;
}

/** Decodes uint16 class ids and uint8 confidence. A confidence of 0 means no surface. */
export async function decodeClassPlanes(part) {
  const buffer = await decompress(part);
  const count = buffer.byteLength / (Uint16Array.BYTES_PER_ELEMENT + Uint8Array.BYTES_PER_ELEMENT);
  const classIds = new Uint16Array(buffer, 0, count);
  return { classIds, confidence: new Uint8Array(buffer, classIds.byteLength) };
}

/** `pixels` is an Int32Array of packed pixels. */
export function createCanvas(pixels, width, height) {
  const canvas = createElement("canvas", { width, height });
  const image = new ImageData(new Uint8ClampedArray(pixels.buffer), width, height);
  canvas.getContext("2d").putImageData(image, 0, 0);
  return canvas;
}

export function createUncertaintyOverlay({ confidence, width, height }) {
  const pixels = new Int32Array(confidence.length);
  for (let index = 0; index < pixels.length; index++) {
    pixels[index] = UNCERTAINTY_PALETTE[confidence[index]];
  }
  return createCanvas(pixels, width, height);
}

/**
 * Surface below `minConfidence` (0 to 1) fades out. If `highlightedIds` is a Set of class ids, all
 * other classes are dimmed.
 */
export function createClassOverlay(frame, minConfidence, highlightedIds) {
  const { classIds, confidence, width, height } = frame;
  const palette = new Int32Array(CLASS_ID_COUNT);
  const isClassVisible = new Uint8Array(CLASS_ID_COUNT);
  for (const [key, rgb] of Object.entries(frame.colors)) {
    const classId = Number(key);
    palette[classId] = packPixel(...rgb, 0);
    isClassVisible[classId] = classId > 0 && (!highlightedIds || highlightedIds.has(classId));
  }
  const threshold = Math.max(1, 255 * minConfidence);
  const pixels = new Int32Array(classIds.length).fill(highlightedIds ? DIMMED_PIXEL : 0);
  for (let y = 0; y < height; y++) {
    for (let x = 0; x < width; x++) {
      const index = y * width + x;
      const classId = classIds[index];
      if (!isClassVisible[classId]) continue;
      let alpha = FILL_ALPHA;
      if (confidence[index] < threshold) alpha = ((FILL_ALPHA / 2) * confidence[index]) / threshold;
      else if (isClassBoundary(classIds, x, y, width, height)) alpha = OUTLINE_ALPHA;
      pixels[index] = palette[classId] | packPixel(0, 0, 0, alpha);
    }
  }
  return createCanvas(pixels, width, height);
}

function isClassBoundary(classIds, x, y, width, height) {
  const index = y * width + x;
  const classId = classIds[index];
  return (
    (x > 0 && classIds[index - 1] !== classId) ||
    (x < width - 1 && classIds[index + 1] !== classId) ||
    (y > 0 && classIds[index - width] !== classId) ||
    (y < height - 1 && classIds[index + width] !== classId)
  );
}

function computeUncertaintyPixel(confidence) {
  if (confidence === 0) return 0;
  const segmentCount = UNCERTAINTY_COLORS.length - 1;
  const position = segmentCount * (1 - confidence / 255);
  const segment = Math.min(segmentCount - 1, Math.floor(position));
  const [start, end] = UNCERTAINTY_COLORS.slice(segment);
  const rgb = start.map((value, channel) => value + (end[channel] - value) * (position - segment));
  return packPixel(...rgb, UNCERTAINTY_ALPHA);
}
