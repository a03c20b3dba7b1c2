// The keyframe poses that a cloud was built from. A label is sent with some of them, so that the
// mapper can move it with them after a loop closure.

import { dot, subtractVectors } from "./vectors.js";

// An anchor is an id, a stamp, and the upper 3x4 of a pose in row-major order.
const ANCHOR_LENGTH = 14;
const POSE_OFFSET = 2;
const OPTICAL_AXIS_COLUMN = 2;
const POSITION_COLUMN = 3;

const MAX_ANCHOR_COUNT = 32;
const MIN_FRUSTUM_COSINE = 0.7; // of the angle between a point and the optical axis

export function decodeAnchors(buffer) {
  const values = new Float64Array(buffer);
  const anchors = [];
  for (let start = 0; start < values.length; start += ANCHOR_LENGTH) {
    anchors.push([...values.subarray(start, start + ANCHOR_LENGTH)]);
  }
  return anchors;
}

/** The anchors most likely to have measured `point`: those that face it, nearest first. */
export function selectAnchors(anchors, point) {
  const candidates = anchors.map((anchor) => {
    const offset = subtractVectors(point, getPoseColumn(anchor, POSITION_COLUMN));
    const distance = Math.hypot(...offset);
    const depth = dot(getPoseColumn(anchor, OPTICAL_AXIS_COLUMN), offset);
    return { anchor, distance, isFacing: depth > MIN_FRUSTUM_COSINE * distance };
  });
  candidates.sort((a, b) => Number(b.isFacing) - Number(a.isFacing) || a.distance - b.distance);
  return candidates.slice(0, MAX_ANCHOR_COUNT).map(({ anchor }) => anchor);
}

function getPoseColumn(anchor, column) {
  return [0, 1, 2].map((row) => anchor[POSE_OFFSET + 4 * row + column]);
}
