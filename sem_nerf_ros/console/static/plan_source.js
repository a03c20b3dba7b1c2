// The viewport's Source for the floor plan. A tap on a room renames it.

import { decompress } from "./api.js";
import { getElement, showDialog } from "./dom.js";
import { toViewportPoints } from "./frame_drawing.js";
import { performEdit } from "./history.js";
import { createCanvas, packPixel } from "./overlays.js";
import { createPolygonPath, drawPlan } from "./plan_drawing.js";
import { store } from "./store.js";

// By cell kind: unknown, free, obstacle, speed limit, keep-out. style.css draws the same key.
const CELL_PIXELS = [
  packPixel(0, 0, 0, 0),
  packPixel(40, 50, 66, 255),
  packPixel(139, 152, 171, 255),
  packPixel(176, 128, 48, 255),
  packPixel(200, 70, 80, 255),
];

export class PlanSource {
  timeoutSeconds = 30;
  #frame = null;

  constructor(transform) {
    this.transform = transform;
  }

  createRequest() {
    return { ask: "plan", plan: this.#frame?.plan, goal: store.goalText };
  }

  async handleReply(reply) {
    let photo = this.#frame?.photo;
    if (reply.parts.cells) {
      const kinds = new Uint8Array(await decompress(reply.parts.cells));
      const pixels = Int32Array.from(kinds, (kind) => CELL_PIXELS[kind]);
      photo = createCanvas(pixels, reply.width, reply.height);
    }
    this.#frame = { ...this.#frame, ...reply, photo };
  }

  getFrame() {
    return this.#frame;
  }

  drawFrame(context, frame, placement) {
    drawPlan(context, frame, placement);
  }

  handleTap(point, placement) {
    const context = new OffscreenCanvas(1, 1).getContext("2d");
    const containsPoint = ({ outline }) =>
      context.isPointInPath(createPolygonPath(toViewportPoints(outline, placement)), ...point);
    const room = this.#frame.rooms.find(containsPoint);
    if (room) showRoomDialog(room);
  }
}

function showRoomDialog({ id, name, suggestedName }) {
  const dialog = getElement("room-dialog");
  const oldName = name === suggestedName ? "" : name;
  Object.assign(dialog.querySelector("input"), { value: oldName, placeholder: suggestedName });
  showDialog(dialog, (fields) => {
    const edit = { op: "rename_room", room: id, name: fields.name.value.trim() };
    const inverse = { ...edit, name: oldName };
    if (edit.name !== oldName) performEdit(`the renaming of “${name}”`, edit, { inverse });
  });
}
