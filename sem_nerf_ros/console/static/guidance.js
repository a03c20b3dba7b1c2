// What the viewport tells the operator: why it is empty, what a tap does, and whether to trust it.

import { findReferencedClass } from "./class_tree.js";
import { createElement, createNameTag, createSwatch, getElement, renderList } from "./dom.js";
import { capitalize } from "./format.js";
import { collectProblems, getDiagnosticValue } from "./status.js";
import { store, subscribe, updateStore } from "./store.js";
import { canLabel } from "./viewport.js";

const UNREGISTERED_COLOR_PATTERN = /not registered|unregistered/i;
const NO_MAPPER_STEP =
  "Start it with “ros2 launch sem_nerf_ros mapping.launch.py”. This page connects by itself.";
const NO_CAMERA_STEP =
  "Start the camera and the source of its poses. If they are running, “sem-nerf check” prints " +
  "the launch command for their topics.";
const LOCALIZATION_STEP =
  "Show the camera an area that is mapped, or give its pose with “2D Pose Estimate” in RViz.";

const isSearching = () => store.mapState?.localization === "searching";

export function initializeGuidance() {
  getElement("deselect").onclick = () => updateStore({ activeClass: null });
  getElement("aim-by-shape").onclick = () => updateStore({ showsMapColor: true });
  subscribe(["mapState", "diagnostics", "connectionError", "viewError", "view"], renderPlaceholder);
  subscribe(["mapState", "view", "frame"], renderLocalizationWarning);
  subscribe(["activeClass", "dragMode", "view", "mapState", "frame"], renderHint);
  subscribe(["diagnostics", "view", "showsMapColor"], renderColorWarning);
}

/** Returns a heading, and the operator's next step if there is one. */
function describeEmptyView() {
  const { mapState, connectionError, viewError } = store;
  if (connectionError.startsWith("Waiting for")) return [connectionError, NO_MAPPER_STEP];
  if (connectionError || !mapState) return [connectionError || "Connecting…"];
  const needsFrames = store.view === "live" || !mapState.keyframes.length;
  if (needsFrames && getDiagnosticValue("frames") === "0") {
    return ["No camera frames have arrived", NO_CAMERA_STEP];
  }
  if (!mapState.keyframes.length) return ["Nothing is mapped yet", "Status says what is missing."];
  if (store.view === "live" && isSearching())
    return ["The robot is not localised", LOCALIZATION_STEP];
  return [viewError ? capitalize(viewError) : "Loading…"];
}

function renderPlaceholder() {
  renderList(getElement("placeholder"), describeEmptyView(), (text, index) =>
    createElement(index ? "p" : "h2", {}, text),
  );
}

function renderHint() {
  const { activeClass, frame } = store;
  getElement("hint").hidden = !frame || !canLabel();
  getElement("plan-key").hidden = !frame || store.view !== "plan";
  getElement("deselect").hidden = !activeClass;
  const color = activeClass && findReferencedClass(activeClass)?.color;
  renderList(getElement("hint-text"), [[describeGesture(), activeClass, color]], ([gesture]) => {
    if (!activeClass) return [`${gesture} on something to name it`];
    const text = createElement("span", { className: "gesture" }, `${gesture} to label`);
    return [text, createSwatch(color), createNameTag(activeClass.name)];
  });
}

function describeGesture() {
  if (store.dragMode === "draw") return "Tap or draw";
  return store.view === "orbit" ? "Drag to orbit. Tap" : "Tap";
}

function renderLocalizationWarning() {
  const isInPlaceholder = store.view === "live" && !store.frame;
  getElement("localization-warning").hidden = !isSearching() || isInPlaceholder;
}

function renderColorWarning() {
  const showsPhoto = ["answer", "live", "keyframes"].includes(store.view) && !store.showsMapColor;
  const isOffset = collectProblems().some(({ text }) => UNREGISTERED_COLOR_PATTERN.test(text));
  getElement("color-warning").hidden = !(showsPhoto && isOffset);
}
