// The current question, with a close-up and one button for each likely class. A question stays
// until the operator leaves it, so an answer can only go to the question that they saw.

import { drawCloseUp } from "./annotations.js";
import { sendRequest } from "./api.js";
import { findClassById, findReferencedClass, parseClassName } from "./class_tree.js";
import {
  bindNameForm,
  createElement,
  createNameTag,
  createSwatch,
  getElement,
  renderList,
  showToast,
} from "./dom.js";
import { getEntries, getPendingRemovals } from "./edit_queue.js";
import { formatColor, formatPercent } from "./format.js";
import { performEdit } from "./history.js";
import { store, subscribe, updateStore } from "./store.js";
import { revealViewport } from "./viewport.js";

const MAX_CANDIDATE_COUNT = 5;
const LEASE_RENEWAL_INTERVAL_MS = 4000; // less than half of the mapper's lease on a question
const POLL_INTERVAL_MS = 1000; // while there is no question
const MIN_DISPLAY_TIME_MS = 400; // input that comes sooner was meant for the previous question

const nameInput = getElement("other").elements.name;
let lastFetchTime = -Infinity;
let isFetching = false;
let currentId = null;
let visibleId = null; // of the question whose picture is on screen
let enableTimer = null; // set until that question can be answered

export function initializeQuestions() {
  bindNameForm(getElement("other"), (name) => answerQuestion(parseClassName(name)));
  getElement("skip").onclick = () => answerQuestion(null);
  getElement("next-question").onclick = clearQuestion;
  subscribe(["mapId"], clearQuestion);
  subscribe(["view"], () => {
    if (store.view !== "answer" && !nameInput.value) clearQuestion();
  });
  subscribe(["question"], handleQuestionChange);
  subscribe(["question", "frame", "view"], trackVisibility);
  subscribe(["question", "mapState", "view", "editEntries"], fetchQuestion);
  subscribe(["question", "frame", "mapState", "editEntries"], renderQuestion);
  subscribe(["question", "frame"], () => {
    const photo = isQuestionVisible() ? store.frame.photo : null;
    drawCloseUp(getElement("close-up"), photo, store.question?.place);
  });
}

/** If `classReference` is null, the answer is "can't tell". */
export function answerQuestion(classReference) {
  if (!canAnswer()) return;
  const { question } = store;
  const { id, point, anchors, map } = question;
  const edit = { op: "answer", request: id, map };
  if (classReference) {
    const answer = { ...edit, ...classReference, points: [point], anchors };
    performEdit(`the answer “${classReference.name}”`, answer, { question });
  } else {
    performEdit("the answer “Can’t tell”", edit, { question });
  }
  clearQuestion();
}

function clearQuestion() {
  updateStore({ question: null });
}

function handleQuestionChange() {
  const id = store.question?.id ?? null;
  if (id === currentId) return;
  if (currentId !== null) nameInput.value = ""; // it was typed for the previous question
  if (id === null) lastFetchTime = -Infinity;
  currentId = id;
}

function isQuestionVisible() {
  const { view, question, frame } = store;
  return view === "answer" && question !== null && frame?.keyframe === question.keyframe;
}

function canAnswer() {
  return isQuestionVisible() && enableTimer === null;
}

function trackVisibility() {
  const id = isQuestionVisible() ? store.question.id : null;
  if (id === visibleId) return;
  visibleId = id;
  if (id === null) return;
  revealViewport();
  clearTimeout(enableTimer);
  enableTimer = setTimeout(() => {
    enableTimer = null;
    renderQuestion();
  }, MIN_DISPLAY_TIME_MS);
}

function hasUnsentAnswer() {
  return getEntries("unsent").some(({ edit }) => edit.op === "answer");
}

async function fetchQuestion() {
  const interval = store.question ? LEASE_RENEWAL_INTERVAL_MS : POLL_INTERVAL_MS;
  const isDue = store.view === "answer" && Date.now() - lastFetchTime >= interval;
  if (!isDue || !store.mapState || isFetching || hasUnsentAnswer()) return;
  lastFetchTime = Date.now();
  isFetching = true;
  const heldId = store.question?.id;
  const reply = await sendRequest({ ask: "question", holding: heldId }).catch(() => null);
  isFetching = false;
  if (heldId !== store.question?.id) fetchQuestion();
  else if (reply?.question && reply.map === store.mapId) applyQuestion(decodeQuestion(reply));
}

function decodeQuestion({ question, map }) {
  const { classIds, ...fields } = question;
  const candidates = question.candidates.map(([name, probability], index) => {
    return { classReference: { name, class_id: classIds[index] ?? undefined }, probability };
  });
  return { ...fields, candidates, map };
}

function applyQuestion(fetched) {
  const current = store.question;
  if (current?.id === fetched.id) {
    // Buttons keep their positions. Suggestions that arrive later are appended.
    const names = current.candidates.map(({ classReference }) => resolveName(classReference));
    const added = fetched.candidates.filter((entry) => !names.includes(entry.classReference.name));
    const candidates = [...current.candidates, ...added].slice(0, MAX_CANDIDATE_COUNT);
    updateStore({ question: { ...fetched, candidates } });
  } else if (!current || !store.mapState.keyframes.includes(current.keyframe)) {
    if (current)
      showToast("That question's keyframe has left the map. Here is another.", "warning");
    updateStore({ question: fetched });
  }
}

function resolveName(classReference) {
  return findReferencedClass(classReference)?.name ?? classReference.name;
}

/** Returns the class with which another operator has answered the current question, if any. */
function findOtherAnswer() {
  const id = store.question?.id;
  return getPendingRemovals().has(id) ? undefined : findClassById(store.mapState?.labels[id]);
}

function renderQuestion() {
  const otherAnswer = findOtherAnswer();
  getElement("prompt").textContent = getPromptText(otherAnswer);
  getElement("next-question").hidden = !otherAnswer;
  const rows = (store.question?.candidates ?? []).map(({ classReference, probability }) => {
    const name = resolveName(classReference);
    const color = findReferencedClass(classReference)?.color;
    return { classReference: { ...classReference, name }, probability, color };
  });
  renderList(getElement("candidates"), rows, createCandidateButton);
  // The text box stays enabled, since it would lose the focus.
  for (const button of getElement("answers").querySelectorAll("button")) {
    button.disabled = !canAnswer();
  }
}

function getPromptText(otherAnswer) {
  if (otherAnswer) return `Answered meanwhile: “${otherAnswer.name}”`;
  if (store.question) return "What is in the ring?";
  if (hasUnsentAnswer()) return "Sending your answer…";
  return store.mapState?.keyframes.length ? "Looking for a question…" : "No questions yet";
}

/** A candidate without a `color` is a suggested name that is no class yet. */
function createCandidateButton({ classReference, probability, color }, index) {
  const properties = {
    value: classReference.name,
    className: color ? "" : "suggested",
    "--color": formatColor(color),
    "--probability": formatPercent(probability),
    onclick: () => answerQuestion(classReference),
  };
  const shortcut = createElement("kbd", {}, index + 1);
  const icon = color ? createSwatch(color) : createElement("span", { ariaHidden: true }, "+");
  return createElement("button", properties, shortcut, icon, createNameTag(classReference.name));
}
