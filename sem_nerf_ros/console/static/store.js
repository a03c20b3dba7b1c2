// The state that the page's modules share, with a change notification for each key.

export const store = {
  mapState: null, // the mapper's last "state" reply
  mapId: null,
  diagnostics: [], // the mapper's latest diagnostic statuses
  connectionError: "Connecting…", // "" while the mapper is reachable
  editEntries: [], // the edits that are not stored yet, oldest first
  view: "answer", // "answer", "live", "keyframes", "orbit" or "plan"
  panel: "classes", // "classes", "labels", "search" or "files"
  showsMapColor: false, // whether images show the map's own colour and shape instead of the photo
  displayMode: "overlay", // "color", "overlay" or "uncertainty"
  dragMode: "draw", // "draw" or "move"
  activeClass: null, // the ClassReference that a tap labels with
  highlightedClassName: null, // the class under the pointer in the legend
  keyframeId: null,
  question: null,
  marker: null, // a ringed label or search match: { keyframe, labelId } or { keyframe, place }
  goalText: "", // whose goal the floor plan shows
  viewError: "", // why the mapper cannot render the view
  frame: null, // the Frame in the viewport
};

const changeEvents = new EventTarget();

export function updateStore(changes) {
  const changedKeys = Object.keys(changes).filter((key) => store[key] !== changes[key]);
  Object.assign(store, changes);
  for (const key of changedKeys) changeEvents.dispatchEvent(new Event(key));
}

/** Calls `listener` now, and after each change of one of `keys`. */
export function subscribe(keys, listener) {
  for (const key of keys) changeEvents.addEventListener(key, () => listener());
  listener();
}
