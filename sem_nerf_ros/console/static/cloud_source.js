// The viewport's Source for the 3D map, with an orbit camera. viewport.js defines the interface.

import { decodeAnchors, selectAnchors } from "./anchors.js";
import { decompress } from "./api.js";
import { decodeClassPlanes } from "./overlays.js";
import {
  NEAR_PLANE_M,
  decodeCloud,
  gatherClasses,
  gatherColors,
  getPointPosition,
  rasterizeCloud,
} from "./point_cloud.js";
import {
  addScaled,
  clamp,
  cross,
  dot,
  normalizeVector,
  scaleVector,
  subtractVectors,
} from "./vectors.js";

const FOCAL_LENGTH_RATIO = 1.25; // to the image's shorter side
const MOVING_PIXEL_COUNT = 220e3;
const STILL_PIXEL_COUNT = 900e3;

const INITIAL_PITCH_RAD = 0.8;
const MIN_PITCH_RAD = -1.5;
const MAX_PITCH_RAD = 1.55;
const DRAG_PX_PER_RAD = 160;
const MIN_DISTANCE_M = 0.4;
// Distances from the orbit's target: a multiple of the cloud's diameter, plus a margin.
const INITIAL_DISTANCE = { diameters: 1.25, marginMetres: 0.5 };
const MAX_DISTANCE = { diameters: 4, marginMetres: 5 };

const OCCLUSION_TOLERANCE_M = 0.1;
const OCCLUSION_TOLERANCE_SPACINGS = 3;
const PATH_COLOR = "#ffffff70";
const FRUSTUM_COLOR = "white";
const FRUSTUM_VERTICES_M = [
  [0, 0, 0],
  [-0.16, -0.12, 0.25],
  [0.16, -0.12, 0.25],
  [0.16, 0.12, 0.25],
  [-0.16, 0.12, 0.25],
];
const FRUSTUM_POLYLINE = [0, 1, 2, 0, 3, 4, 0, 1, 4, 3, 2]; // vertex indices; covers every edge

export class CloudSource {
  timeoutSeconds = 90; // enough for a megabyte over weak Wi-Fi
  transform = this;
  #cloud = null;
  #reply = null;
  #classPlanes = null;
  #orbit = null; // { target, distance, yaw, pitch }, once the operator has moved the view
  #heading = null; // the viewing direction at yaw 0; it does not follow the growing map
  #raster = null; // the cloud's geometry and colour in the current view; labels do not change it
  #frame = null;

  createRequest() {
    return { ask: "cloud", geometry: this.#cloud?.version };
  }

  async handleReply(reply) {
    const { classes, geometry, anchors } = reply.parts;
    const classPlanes = await decodeClassPlanes(classes);
    if (geometry) {
      const cloud = decodeCloud(reply, await decompress(geometry));
      this.#cloud = { ...cloud, anchors: decodeAnchors(anchors) };
      this.#raster = null;
    }
    if (reply.map !== this.#reply?.map || !this.#reply.count) this.resetView();
    this.#reply = reply;
    this.#classPlanes = classPlanes;
    this.#frame = null;
  }

  getFrame(viewport, isMoving) {
    if (!this.#cloud?.count) return null;
    const maxPixelCount = isMoving ? MOVING_PIXEL_COUNT : STILL_PIXEL_COUNT;
    const maxScale = Math.sqrt(maxPixelCount / (viewport.width * viewport.height));
    const scale = Math.min(devicePixelRatio, maxScale);
    const width = Math.ceil(viewport.width * scale);
    const height = Math.ceil(viewport.height * scale);
    if (this.#raster?.camera.width !== width || this.#raster.camera.height !== height) {
      this.#raster = createRaster(this.#cloud, this.#createCamera({ width, height }));
      this.#frame = null;
    }
    this.#frame ??= this.#createFrame();
    return this.#frame;
  }

  computePlacement(frame, viewport) {
    return { scale: viewport.width / frame.width, left: 0, top: 0 };
  }

  dragView(dx, dy, isPan, viewport) {
    const orbit = this.#getOrbit();
    if (isPan) {
      const { right, down, focalLength } = this.#createCamera(viewport);
      const metresPerPixel = orbit.distance / focalLength;
      const offset = addScaled(scaleVector(right, dx), down, dy);
      this.#setOrbit({ ...orbit, target: addScaled(orbit.target, offset, -metresPerPixel) });
    } else {
      const yaw = orbit.yaw - dx / DRAG_PX_PER_RAD;
      const pitch = clamp(orbit.pitch + dy / DRAG_PX_PER_RAD, MIN_PITCH_RAD, MAX_PITCH_RAD);
      this.#setOrbit({ ...orbit, yaw, pitch });
    }
  }

  zoomView(factor) {
    const orbit = this.#getOrbit();
    const maxDistance = this.#computeDistance(MAX_DISTANCE);
    const distance = clamp(orbit.distance / factor, MIN_DISTANCE_M, maxDistance);
    this.#setOrbit({ ...orbit, distance });
    return orbit.distance / distance;
  }

  resetView() {
    this.#heading = this.#cloud.forward;
    this.#setOrbit(null);
  }

  createLabelGeometry({ pointIndices, width, cloud }, pixels) {
    const indices = new Set(pixels.map((pixel) => pointIndices[getPixelIndex(pixel, width)]));
    const points = [...indices].map((index) => getPointPosition(cloud, index));
    const middlePoint = points[Math.floor(points.length / 2)];
    return { points, anchors: selectAnchors(cloud.anchors, middlePoint) };
  }

  getEditPixels(edit, frame) {
    return (edit.points ?? []).map(frame.project).filter(Boolean);
  }

  #computeDistance({ diameters, marginMetres }) {
    return diameters * this.#cloud.diameter + marginMetres;
  }

  #getOrbit() {
    if (this.#orbit) return this.#orbit;
    const distance = this.#computeDistance(INITIAL_DISTANCE);
    return { target: this.#cloud.center, distance, yaw: 0, pitch: INITIAL_PITCH_RAD };
  }

  #createCamera(size) {
    return createCamera(this.#getOrbit(), this.#cloud.up, this.#heading, size);
  }

  #setOrbit(orbit) {
    this.#orbit = orbit;
    this.#raster = null;
  }

  #createFrame() {
    const cloud = this.#cloud;
    const reply = this.#reply;
    const { camera, pointIndices, depths, photo } = this.#raster;
    const { width, height } = camera;
    const images = { photo, ...gatherClasses(this.#classPlanes, pointIndices) };

    const project = (point) => projectPoint(camera, point);
    const tolerance = OCCLUSION_TOLERANCE_M + OCCLUSION_TOLERANCE_SPACINGS * cloud.spacing;
    const isVisible = (pixel) =>
      pixel !== null && Math.abs(depths[getPixelIndex(pixel, width)] - pixel[2]) < tolerance;
    const marks = reply.marks.map((mark) => {
      return { ...mark, pixels: mark.points.map(project).filter(isVisible) };
    });
    const lines = [
      { color: PATH_COLOR, pixels: reply.path.map(project) },
      { color: FRUSTUM_COLOR, pixels: createFrustumPolyline(reply.pose).map(project) },
    ].filter(({ pixels }) => pixels.length && !pixels.includes(null));

    const { map, colors } = reply;
    return { ...images, width, height, map, colors, marks, lines, pointIndices, cloud, project };
  }
}

function createRaster(cloud, camera) {
  const { pointIndices, depths } = rasterizeCloud(cloud, camera);
  return { camera, pointIndices, depths, photo: gatherColors(cloud, pointIndices, camera) };
}

/** `up` is a unit vector. At yaw 0 the camera looks along `heading`. */
function createCamera({ target, distance, yaw, pitch }, up, heading, { width, height }) {
  const initialRight = normalizeVector(cross(heading, up));
  const initialBack = cross(initialRight, up);
  const horizontal = addScaled(
    scaleVector(initialBack, Math.cos(yaw)),
    initialRight,
    Math.sin(yaw),
  );
  const forward = addScaled(scaleVector(horizontal, -Math.cos(pitch)), up, -Math.sin(pitch));
  const right = cross(up, horizontal);
  const down = cross(forward, right);
  const position = addScaled(target, forward, -distance);
  const focalLength = FOCAL_LENGTH_RATIO * Math.min(width, height);
  return { position, right, down, forward, focalLength, width, height };
}

/** Returns [u, v, depth], or null for a point that is not beyond the near plane. */
function projectPoint(camera, point) {
  const offset = subtractVectors(point, camera.position);
  const depth = dot(offset, camera.forward);
  if (depth <= NEAR_PLANE_M) return null;
  const scale = camera.focalLength / depth;
  const u = camera.width / 2 + scale * dot(offset, camera.right);
  const v = camera.height / 2 + scale * dot(offset, camera.down);
  return [u, v, depth];
}

function getPixelIndex([u, v], width) {
  return Math.round(v) * width + Math.round(u);
}

/** Returns the world points of a small pyramid at a 4x4 camera `pose`, which may be null. */
function createFrustumPolyline(pose) {
  if (!pose) return [];
  const transformPoint = (point) => pose.slice(0, 3).map((row) => dot(row, point) + row[3]);
  return FRUSTUM_POLYLINE.map((index) => transformPoint(FRUSTUM_VERTICES_M[index]));
}
