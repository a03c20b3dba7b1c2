// Selection of the viewport's source from the view, the selected keyframe and the frozen frame.

import { CloudSource } from "./cloud_source.js";
import { getElement, setPressed } from "./dom.js";
import { ImageSource, getAnchoredView } from "./image_source.js";
import { ImageTransform } from "./image_transform.js";
import { PlanSource } from "./plan_source.js";
import { store, subscribe, updateStore } from "./store.js";
import { setSource } from "./viewport.js";

const cloudSource = new CloudSource(); // reused, so that it keeps its geometry and camera
const imageTransform = new ImageTransform(); // shared, so that a change of source keeps the zoom
let frozenFrame = null;
let currentSourceKey = "";
let zoomedQuestionKey = "";

export function initializeSourceSelection() {
  getElement("freeze").onclick = () => {
    frozenFrame = frozenFrame ? null : store.frame;
    selectSource();
  };
  subscribe(["view", "mapId"], () => {
    frozenFrame = null;
  });
  subscribe(["view", "marker"], () => imageTransform.resetView());
  subscribe(["question", "view"], showQuestionKeyframe);
  subscribe(["view", "keyframeId", "mapId", "showsMapColor"], selectSource);
}

function showQuestionKeyframe() {
  const { question, view } = store;
  if (view !== "answer" || !question) return;
  const questionKey = `${question.id} ${question.keyframe}`;
  if (questionKey !== zoomedQuestionKey) imageTransform.resetView(); // its ring must be visible
  zoomedQuestionKey = questionKey;
  updateStore({ keyframeId: question.keyframe });
}

function selectSource() {
  const { view, keyframeId, mapId, showsMapColor } = store;
  const isFrozen = frozenFrame !== null;
  setPressed(getElement("freeze"), isFrozen);
  const subject = view === "answer" || view === "keyframes" ? keyframeId : view;
  const sourceKey = JSON.stringify([mapId, subject, isFrozen, showsMapColor]);
  if (sourceKey === currentSourceKey) return;
  currentSourceKey = sourceKey;
  if (!mapId || subject === null) setSource(null);
  else if (view === "orbit") setSource(cloudSource);
  else if (view === "plan") setSource(new PlanSource(imageTransform));
  else setSource(createImageSource());
}

function createImageSource() {
  const { view, keyframeId, showsMapColor } = store;
  const request = view === "live" ? { ask: "live" } : { ask: "keyframe", keyframe: keyframeId };
  if (frozenFrame) Object.assign(request, getAnchoredView(frozenFrame));
  return new ImageSource({ ...request, map_color: showsMapColor }, imageTransform, frozenFrame);
}
