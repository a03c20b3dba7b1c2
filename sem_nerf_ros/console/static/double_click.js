// Suppression of the second half of a double click or double tap. The first half often moves
// another control under the pointer, such as the next row's remove button.

import { computeDistance } from "./vectors.js";

const MAX_INTERVAL_MS = 500;
const MAX_DISTANCE_PX = 16;
const REPEATABLE_SELECTOR = "input, select, summary, [data-repeatable]";

let lastRelease = null; // { time, position } of the last pointer release that was not a repeat
let isRepeat = false;

/** Whether the current pointer event completes a double click. */
export const isRepeatedClick = () => isRepeat;

export function initializeDoubleClickGuard() {
  addEventListener("pointerup", recordRelease, { capture: true });
  addEventListener("click", suppressRepeatedClick, { capture: true });
}

function recordRelease(event) {
  const release = { time: event.timeStamp, position: [event.screenX, event.screenY] };
  isRepeat =
    lastRelease !== null &&
    release.time - lastRelease.time < MAX_INTERVAL_MS &&
    computeDistance(release.position, lastRelease.position) < MAX_DISTANCE_PX;
  if (!isRepeat) lastRelease = release;
}

function suppressRepeatedClick(event) {
  const isFromKeyboard = event.detail === 0;
  if (!isRepeat || isFromKeyboard || event.target.closest(REPEATABLE_SELECTOR)) return;
  event.stopPropagation();
  event.preventDefault();
}
