// Recognition of taps, strokes, drags and zooms from mouse, pen and touch events on one element.
// Points are [x, y] in CSS pixels from the element's top left corner.

import { computeDistance, computeMidpoint, subtractVectors } from "./vectors.js";

const TAP_TOLERANCE_PX = 7;
const STROKE_SPACING_PX = 5;
const ZOOM_PER_WHEEL_UNIT = 0.002;

/**
 * @typedef {object} GestureHandlers
 * @property {() => boolean} canDraw - Whether a plain drag draws a stroke.
 * @property {(points: number[][] | null) => void} onStrokeChange - null when the stroke ends.
 * @property {(points: number[][]) => void} onStrokeComplete - A tap has one point.
 * @property {(dx: number, dy: number, isPan: boolean) => void} onDrag
 * @property {(factor: number, center: number[]) => void} onZoom
 * @property {(point: number[] | null) => void} onHover
 */

/** @param {GestureHandlers} handlers */
export function bindGestures(target, handlers) {
  const positionsByPointerId = new Map();
  let stroke = null;
  let isPan = false;

  function setStroke(points) {
    stroke = points;
    handlers.onStrokeChange(points);
  }

  function extendStroke(position) {
    const minDistance = stroke.length > 1 ? STROKE_SPACING_PX : TAP_TOLERANCE_PX;
    if (computeDistance(position, stroke.at(-1)) <= minDistance) return;
    setStroke(handlers.canDraw() ? [...stroke, position] : null);
  }

  function handlePinch(previousPosition, position, otherPosition) {
    const previousSpan = Math.max(1, computeDistance(previousPosition, otherPosition));
    const span = Math.max(1, computeDistance(position, otherPosition));
    handlers.onZoom(span / previousSpan, computeMidpoint(position, otherPosition));
    const [dx, dy] = subtractVectors(position, previousPosition);
    handlers.onDrag(dx / 2, dy / 2, true); // the midpoint moves half as far as one finger
  }

  function handlePointerDown(event) {
    target.setPointerCapture(event.pointerId);
    positionsByPointerId.set(event.pointerId, getPosition(event));
    isPan = event.button !== 0 || event.shiftKey || positionsByPointerId.size > 1;
    setStroke(isPan ? null : [getPosition(event)]);
  }

  function handlePointerMove(event) {
    const previousPosition = positionsByPointerId.get(event.pointerId);
    const position = getPosition(event);
    if (!previousPosition) {
      handlers.onHover(position);
      return;
    }
    positionsByPointerId.set(event.pointerId, position);
    const otherId = [...positionsByPointerId.keys()].find((id) => id !== event.pointerId);
    const otherPosition = positionsByPointerId.get(otherId);
    if (otherPosition) handlePinch(previousPosition, position, otherPosition);
    else if (stroke) extendStroke(position);
    else handlers.onDrag(...subtractVectors(position, previousPosition), isPan);
  }

  function handlePointerEnd(event) {
    positionsByPointerId.delete(event.pointerId);
    if (stroke && event.type === "pointerup") handlers.onStrokeComplete(stroke);
    setStroke(null);
  }

  function handleWheel(event) {
    event.preventDefault();
    handlers.onZoom(Math.exp(-ZOOM_PER_WHEEL_UNIT * event.deltaY), getPosition(event));
  }

  target.oncontextmenu = (event) => event.preventDefault();
  target.onpointerleave = () => handlers.onHover(null);
  target.onpointerdown = handlePointerDown;
  target.onpointermove = handlePointerMove;
  target.onpointerup = handlePointerEnd;
  target.onpointercancel = handlePointerEnd;
  target.addEventListener("wheel", handleWheel, { passive: false });
}

function getPosition(event) {
  return [event.offsetX, event.offsetY];
}
