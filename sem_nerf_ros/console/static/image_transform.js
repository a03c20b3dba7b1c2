// The zoom and pan of a 2D image in the viewport.

import { clamp } from "./vectors.js";

const MAX_ZOOM = 12;

export class ImageTransform {
  #zoom = 1;
  #center = [0.5, 0.5]; // the image point at the viewport's centre, as fractions of the image size

  computePlacement({ width, height }, viewport) {
    const scale = this.#zoom * Math.min(viewport.width / width, viewport.height / height);
    const centerX = clampCenter(this.#center[0], viewport.width / (scale * width));
    const centerY = clampCenter(this.#center[1], viewport.height / (scale * height));
    this.#center = [centerX, centerY];
    const left = viewport.width / 2 - centerX * scale * width;
    const top = viewport.height / 2 - centerY * scale * height;
    return { scale, left, top };
  }

  dragView(dx, dy, isPan, viewport, frame) {
    const { scale } = this.computePlacement(frame, viewport);
    const [centerX, centerY] = this.#center;
    this.#center = [centerX - dx / (scale * frame.width), centerY - dy / (scale * frame.height)];
  }

  zoomView(factor) {
    const previousZoom = this.#zoom;
    this.#zoom = clamp(previousZoom * factor, 1, MAX_ZOOM);
    return this.#zoom / previousZoom;
  }

  resetView() {
    this.#zoom = 1;
  }
}

/** Keeps the viewport inside the image along one axis, or centres an image that is smaller. */
function clampCenter(center, visibleFraction) {
  if (!(visibleFraction <= 1)) return 0.5; // NaN for a viewport of size 0
  return clamp(center, visibleFraction / 2, 1 - visibleFraction / 2);
}
