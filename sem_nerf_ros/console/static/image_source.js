// The viewport's Source for the live view and for keyframes. viewport.js defines the interface.

import { decodeImage, decompress } from "./api.js";
import { decodeClassPlanes } from "./overlays.js";

// depth = MIN_DEPTH_M * DEPTH_LEVEL_RATIO ** level
const MIN_DEPTH_M = 0.1;
const DEPTH_LEVEL_RATIO = 1.04;

/** The view that the operator saw. The mapper corrects its pose by `capture` or `anchors`. */
export function getAnchoredView({ camera, pose, anchors, capture }) {
  return { camera, pose, anchors, capture };
}

export class ImageSource {
  #request;
  #frame;

  /** `initialFrame` provides the photo if the replies to `request` have none. */
  constructor(request, transform, initialFrame = null) {
    this.#request = request;
    this.#frame = initialFrame;
    this.transform = transform;
  }

  createRequest() {
    return this.#request;
  }

  async handleReply(reply) {
    const { classes, depth, color } = reply.parts;
    const [classPlanes, depthBuffer, photo] = await Promise.all([
      decodeClassPlanes(classes),
      decompress(depth),
      color ? decodeImage(color) : this.#frame.photo,
    ]);
    const { width, height } = reply.camera;
    const depthLevels = new Uint8Array(depthBuffer);
    this.#frame = { ...reply, ...classPlanes, depthLevels, photo, width, height };
  }

  getFrame() {
    return this.#frame;
  }

  /** `depth` keeps the label off surface behind the one on show, if a crash loses that one. */
  createLabelGeometry(frame, pixels) {
    const roundedPixels = pixels.map((pixel) => pixel.map((value) => Number(value.toFixed(1))));
    const [column, row] = pixels[Math.floor(pixels.length / 2)].map(Math.round);
    const depth = MIN_DEPTH_M * DEPTH_LEVEL_RATIO ** frame.depthLevels[row * frame.width + column];
    const { keyframe, stamp } = frame;
    return { ...getAnchoredView(frame), keyframe, stamp, depth, pixels: roundedPixels };
  }

  getEditPixels(edit, frame) {
    return getViewKey(edit) === getViewKey(frame) ? edit.pixels : [];
  }
}

function getViewKey({ capture, keyframe, pose }) {
  return String(capture ?? keyframe ?? pose);
}
