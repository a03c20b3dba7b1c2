// The form that shows a goal in the floor plan. It does not move the robot.

import { getElement } from "./dom.js";
import { capitalize } from "./format.js";
import { store, subscribe, updateStore } from "./store.js";
import { revealViewport } from "./viewport.js";

const HELP_TEXT = "See where the robot would stand for “the chair in the kitchen”. It stays still.";

export function initializeGoal() {
  const form = getElement("goal-form");
  form.onsubmit = (event) => {
    event.preventDefault();
    updateStore({ goalText: form.elements.text.value.trim(), view: "plan" });
    revealViewport();
  };
  subscribe(["frame", "goalText", "view"], showGoalStatus);
}

function showGoalStatus() {
  const { frame, goalText, view } = store;
  const goal = frame?.goal?.text === goalText ? frame.goal : null;
  let text = HELP_TEXT;
  if (goal) text = goal.error ? capitalize(goal.error) : `The pink arrow faces ${goal.name}.`;
  else if (goalText && view === "plan") text = "Finding a reachable pose…";
  const className = goal?.error ? "error" : "muted";
  const element = getElement("goal-status");
  if (element.textContent !== text) Object.assign(element, { textContent: text, className });
}
