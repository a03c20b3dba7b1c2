// Decoding and software rasterisation of the map's point cloud.
//
// Points are rasterised into an image of point indices. That needs no graphics driver, and a tap
// selects exactly the visible point. Back faces are culled, so rooms can be seen from outside.

import { createCanvas, packPixel } from "./overlays.js";
import { addVectors, clamp, computeDistance, computeMidpoint, subtractVectors } from "./vectors.js";

export const NEAR_PLANE_M = 0.15;

const NO_POINT = -1;
const SPLAT_SIZE_SPACINGS = 1.45; // large enough to close the gaps on a slanted surface
const SPLAT_CURVATURE_SPACINGS = 0.3;
const MAX_SPLAT_SIZE_PX = 48;
const POSITION_STEP_COUNT = 65536;
const BOUNDS_SAMPLE_STRIDE = 37;
const BOUNDS_OUTLIER_FRACTION = 0.01;

/** Positions, normals and colours are three planes each. Positions are relative to `origin`. */
export function decodeCloud(reply, buffer) {
  const { count, low: origin, step, spacing, up, forward, geometry: version } = reply;
  let offset = 0;
  const readPlanes = (ArrayType) =>
    Array.from({ length: 3 }, () => {
      const plane = new ArrayType(buffer, offset, count);
      offset += plane.byteLength;
      return plane;
    });
  const positions = readPlanes(Uint16Array).map((deltas) => decodeDeltas(deltas, step));
  const normals = readPlanes(Int8Array);
  const colors = readPlanes(Uint8Array);
  const { lower, upper } = estimateBounds(positions);
  const center = addVectors(origin, computeMidpoint(lower, upper));
  const diameter = computeDistance(lower, upper);
  return {
    count,
    origin,
    spacing,
    up,
    forward,
    version,
    positions,
    normals,
    colors,
    center,
    diameter,
  };
}

export function getPointPosition(cloud, index) {
  const relativePosition = cloud.positions.map((plane) => plane[index]);
  return addVectors(cloud.origin, relativePosition);
}

/**
 * Returns, for each pixel, the index and depth of the nearest point that faces the camera.
 * `camera` is { position, right, down, forward, focalLength, width, height }.
 */
export function rasterizeCloud(cloud, camera) {
  const { count, spacing } = cloud;
  const { right, down, forward, focalLength, width, height } = camera;
  const [xs, ys, zs] = cloud.positions;
  const [normalXs, normalYs, normalZs] = cloud.normals;
  const [cameraX, cameraY, cameraZ] = subtractVectors(camera.position, cloud.origin);
  const pointIndices = new Int32Array(width * height).fill(NO_POINT);
  const depths = new Float32Array(width * height).fill(Infinity);
  // This loop runs for each point of each frame, so it uses scalars and allocates no vectors.
  for (let index = 0; index < count; index++) {
    const x = xs[index] - cameraX;
    const y = ys[index] - cameraY;
    const z = zs[index] - cameraZ;
    const depth = x * forward[0] + y * forward[1] + z * forward[2];
    const isBackFacing = x * normalXs[index] + y * normalYs[index] + z * normalZs[index] > 0;
    if (depth < NEAR_PLANE_M || isBackFacing) continue;
    const scale = focalLength / depth;
    const u = width / 2 + scale * (x * right[0] + y * right[1] + z * right[2]);
    const v = height / 2 + scale * (x * down[0] + y * down[1] + z * down[2]);
    const radius = clamp(SPLAT_SIZE_SPACINGS * spacing * scale, 1, MAX_SPLAT_SIZE_PX) / 2;
    // Depth grows away from a splat's centre, so that neighbours divide their overlap evenly.
    const curvature = (SPLAT_CURVATURE_SPACINGS * spacing) / (radius * radius);
    const startColumn = Math.max(0, Math.ceil(u - radius));
    const endColumn = Math.min(width, Math.ceil(u + radius));
    const startRow = Math.max(0, Math.ceil(v - radius));
    const endRow = Math.min(height, Math.ceil(v + radius));
    for (let row = startRow; row < endRow; row++) {
      for (let column = startColumn; column < endColumn; column++) {
        const pixelDepth = depth + curvature * ((column - u) ** 2 + (row - v) ** 2);
        const pixelIndex = row * width + column;
        if (pixelDepth < depths[pixelIndex]) {
          depths[pixelIndex] = pixelDepth;
          pointIndices[pixelIndex] = index;
        }
      }
    }
  }
  return { pointIndices, depths };
}

/** Returns a Frame's photo, from the point at each pixel. */
export function gatherColors(cloud, pointIndices, { width, height }) {
  const [reds, greens, blues] = cloud.colors;
  const pixels = new Int32Array(pointIndices.length);
  for (let pixelIndex = 0; pixelIndex < pointIndices.length; pixelIndex++) {
    const index = pointIndices[pixelIndex];
    if (index === NO_POINT) continue;
    pixels[pixelIndex] = packPixel(reds[index], greens[index], blues[index], 255);
  }
  return createCanvas(pixels, width, height);
}

/** Returns a Frame's class ids and confidence, from the point at each pixel. */
export function gatherClasses(classPlanes, pointIndices) {
  const classIds = new Uint16Array(pointIndices.length);
  const confidence = new Uint8Array(pointIndices.length);
  for (let pixelIndex = 0; pixelIndex < pointIndices.length; pixelIndex++) {
    const index = pointIndices[pixelIndex];
    if (index === NO_POINT) continue;
    classIds[pixelIndex] = classPlanes.classIds[index];
    confidence[pixelIndex] = classPlanes.confidence[index];
  }
  return { classIds, confidence };
}

function decodeDeltas(deltas, stepMetres) {
  let steps = 0;
  return Float32Array.from(deltas, (delta) => {
    steps = (steps + delta) % POSITION_STEP_COUNT;
    return steps * stepMetres;
  });
}

/** Uses quantiles, so that a few outliers do not determine the initial view. */
function estimateBounds(positions) {
  const sortedSamples = positions.map((plane) =>
    plane.filter((_, index) => index % BOUNDS_SAMPLE_STRIDE === 0).sort(),
  );
  const getQuantiles = (fraction) =>
    sortedSamples.map((sample) => sample[Math.floor(fraction * sample.length)]);
  return {
    lower: getQuantiles(BOUNDS_OUTLIER_FRACTION),
    upper: getQuantiles(1 - BOUNDS_OUTLIER_FRACTION),
  };
}
