// Arithmetic on numbers, and on vectors stored as arrays.

export const clamp = (value, minimum, maximum) => Math.min(Math.max(value, minimum), maximum);
export const addVectors = (a, b) => a.map((value, axis) => value + b[axis]);
export const subtractVectors = (a, b) => a.map((value, axis) => value - b[axis]);
export const scaleVector = (vector, factor) => vector.map((value) => value * factor);
export const normalizeVector = (vector) => scaleVector(vector, 1 / Math.hypot(...vector));
export const computeDistance = (a, b) => Math.hypot(...subtractVectors(a, b));
export const computeMidpoint = (a, b) => scaleVector(addVectors(a, b), 0.5);

/** Returns a + factor * b. */
export const addScaled = (a, b, factor) => addVectors(a, scaleVector(b, factor));

/** The dot product of the first three elements. */
export const dot = (a, b) => a[0] * b[0] + a[1] * b[1] + a[2] * b[2];

export function cross(a, b) {
  return [a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]];
}
