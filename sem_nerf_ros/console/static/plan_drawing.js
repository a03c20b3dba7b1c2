// Drawing of the floor plan: its cells, rooms, doorways, objects, the robot and a scale bar.

import { drawLine, drawNameTag, drawTitle } from "./annotations.js";
import { findClassById, getLeafName, isInSubtree } from "./class_tree.js";
import { formatColor } from "./format.js";
import { toViewportPoints } from "./frame_drawing.js";
import { store } from "./store.js";
import { addVectors, computeMidpoint, subtractVectors } from "./vectors.js";

const ACCENT_COLOR = "#5ee0c1";
const GOAL_COLOR = "#ff5ac8";
const ROOM_HUE_STEP_DEG = 137;
const OBJECT_FILL_ALPHA = 0.4;
const DIMMED_ALPHA = 0.12;
const ROBOT_OUTLINE_PX = [
  [14, 0],
  [-9, 9],
  [-4, 0],
  [-9, -9],
];
const SCALE_BAR_START_PX = [14, 38];
const SCALE_BAR_LENGTHS_M = [50, 20, 10, 5, 2, 1, 0.5, 0.2, 0.1];
const MAX_SCALE_BAR_PX = 110;

export function createPolygonPath(points) {
  const path = new Path2D();
  for (const point of points) path.lineTo(...point);
  path.closePath();
  return path;
}

export function drawPlan(context, frame, placement) {
  const { scale, left, top } = placement;
  const toPoints = (pixels) => toViewportPoints(pixels, placement);
  context.imageSmoothingEnabled = false;
  context.drawImage(frame.photo, left, top, scale * frame.width, scale * frame.height);
  context.imageSmoothingEnabled = true;
  for (const [index, { outline }] of frame.rooms.entries()) {
    context.fillStyle = `hsl(${210 + index * ROOM_HUE_STEP_DEG} 70% 60% / 12%)`;
    context.fill(createPolygonPath(toPoints(outline)));
  }
  for (const ends of frame.doorways) {
    drawLine(context, toPoints(ends), { color: ACCENT_COLOR, width: 2, dashes: [2, 5] });
  }
  const objects = frame.objects
    .map(({ classId, outline }) => ({ ...findClassById(classId), corners: toPoints(outline) }))
    .filter(({ name }) => name);
  for (const object of objects) drawObject(context, object);

  const occupiedBoxes = [];
  for (const { name, area, center } of frame.rooms) {
    drawTitle(context, toPoints([center])[0], `${name} · ${area.toFixed(0)} m²`, occupiedBoxes);
  }
  for (const { name, corners } of objects.filter(isEmphasized)) {
    const center = computeMidpoint(corners[0], corners[2]);
    drawNameTag(context, center, getLeafName(name), occupiedBoxes);
  }
  if (frame.goal?.pose) drawPose(context, toPoints(frame.goal.pose), GOAL_COLOR);
  if (frame.robot) drawPose(context, toPoints(frame.robot), ACCENT_COLOR);
  drawScaleBar(context, scale / frame.resolution);
}

function isEmphasized({ name }) {
  return !store.highlightedClassName || isInSubtree(name, store.highlightedClassName);
}

function drawObject(context, object) {
  const { corners } = object;
  const color = formatColor(object.color);
  context.save();
  context.globalAlpha = isEmphasized(object) ? 1 : DIMMED_ALPHA;
  drawLine(context, [...corners, corners[0]], { color, width: 1.5 });
  context.globalAlpha *= OBJECT_FILL_ALPHA;
  context.fillStyle = color;
  context.fill(createPolygonPath(corners));
  context.restore();
}

/** `axisPoint` lies ahead of `position`. */
function drawPose(context, [position, axisPoint], color) {
  const [dx, dy] = subtractVectors(axisPoint, position);
  context.save();
  context.translate(...position);
  context.rotate(Math.atan2(dy, dx));
  drawLine(context, [...ROBOT_OUTLINE_PX, ROBOT_OUTLINE_PX[0]], { color: "white", width: 3 });
  context.fillStyle = color;
  context.fill(createPolygonPath(ROBOT_OUTLINE_PX));
  context.restore();
}

function drawScaleBar(context, pixelsPerMetre) {
  const length = SCALE_BAR_LENGTHS_M.find((metres) => metres * pixelsPerMetre <= MAX_SCALE_BAR_PX);
  if (!length) return;
  const end = addVectors(SCALE_BAR_START_PX, [length * pixelsPerMetre, 0]);
  drawLine(context, [SCALE_BAR_START_PX, end], { color: "white", width: 2 });
  drawNameTag(context, end, `${length} m`, []);
}
