// The entry point: initialises each module, then polls the mapper's state.

import { initializeToken, longPoll } from "./api.js";
import { initializeDelivery } from "./delivery.js";
import { initializeDoubleClickGuard } from "./double_click.js";
import { initializeEditQueue } from "./edit_queue.js";
import { initializeFiles } from "./files.js";
import { initializeGoal } from "./goal.js";
import { initializeGuidance } from "./guidance.js";
import { initializeHistory } from "./history.js";
import { initializeKeyframes } from "./keyframes.js";
import { initializeLabelList } from "./label_list.js";
import { initializeLegend } from "./legend.js";
import { initializeQuestions } from "./question.js";
import { initializeSearch } from "./search.js";
import { initializeShortcuts } from "./shortcuts.js";
import { initializeSourceSelection } from "./source_selection.js";
import { initializeStatus } from "./status.js";
import { store, updateStore } from "./store.js";
import { initializeToolbar } from "./toolbar.js";
import { initializeViewport } from "./viewport.js";

// The mapper replies to a state request within 2 s. ROS takes far longer to notice a crash.
const SILENCE_TIMEOUT_MS = 4000;

let silenceTimer = null;

function createStateRequest() {
  clearTimeout(silenceTimer);
  silenceTimer = setTimeout(() => {
    updateStore({ connectionError: store.connectionError || "The mapper does not answer" });
  }, SILENCE_TIMEOUT_MS);
  return { ask: "state" };
}

function handleStateReply(reply) {
  clearTimeout(silenceTimer);
  if (reply.error) return;
  // A reply includes the labels only when they have changed.
  const mapState = { ...store.mapState, ...reply, receiveTimeMs: Date.now() };
  updateStore({ mapId: reply.map, mapState });
}

initializeToken();
initializeDoubleClickGuard();
initializeToolbar();
initializeShortcuts();
initializeEditQueue();
initializeHistory();
initializeDelivery();
initializeLabelList();
initializeLegend();
initializeQuestions();
initializeKeyframes();
initializeViewport();
initializeGuidance();
initializeSearch();
initializeGoal();
initializeFiles();
initializeStatus();
initializeSourceSelection();

longPoll(createStateRequest, handleStateReply, {
  onError: (error) => updateStore({ connectionError: error.message }),
});
