// The status panel: labelling progress, the mapper's state, its problems and the last save.

import { requestJson, sleep, waitUntilVisible } from "./api.js";
import { createElement, getElement, renderList } from "./dom.js";
import { capitalize, formatCount, formatPercent } from "./format.js";
import { store, subscribe, updateStore } from "./store.js";

const POLL_INTERVAL_S = 2;
const WARN_LEVEL = 1; // as in diagnostic_msgs/DiagnosticStatus
const SECONDS_BY_UNIT = { d: 86400, h: 3600, min: 60 };
const SILENT_TOPIC_PATTERN = /^(nothing (?:has come )?on )([^\s,]+)(.*)$/;
const NO_PUBLISHER_SYMPTOM = "nothing has come on ";
const TOPIC_PREFIX_PATTERN = /^\S+: /;
const NO_INPUT_STEP = "Start their publishers, or run “sem-nerf check”.";
const LOCALIZATION_CHIPS = {
  localized: { severity: "good", text: "Localised" },
  unverified: { severity: "warning", text: "Position not verified" },
  searching: { severity: "error", text: "Not localised" },
};

export function initializeStatus() {
  subscribe(["mapState", "diagnostics", "connectionError"], renderStatus);
  pollDiagnostics();
}

/** Returns the value of a key in the mapper's diagnostics, or undefined. */
export function getDiagnosticValue(key) {
  return new Map(store.diagnostics.flatMap((status) => status.values)).get(key);
}

/** Returns each problem of the diagnostics and of the map's state once, errors first. */
export function collectProblems() {
  const diagnosed = [];
  for (const { level, message } of [...store.diagnostics].sort((a, b) => b.level - a.level)) {
    if (level < WARN_LEVEL) continue;
    const severity = level === WARN_LEVEL ? "warning" : "error";
    for (const text of message.split(" | ").flatMap(splitMissingInputs))
      diagnosed.push({ severity, text });
  }
  const warnings = (store.mapState?.warnings ?? []).map((text) => ({ severity: "warning", text }));
  const saveError = { severity: "error", text: store.mapState?.store.error };
  const problems = [];
  for (const problem of [...diagnosed, saveError, ...warnings].filter(({ text }) => text)) {
    const cause = problem.text.replace(TOPIC_PREFIX_PATTERN, "");
    const isRepeat = ({ text }) => text.includes(cause) && !TOPIC_PREFIX_PATTERN.test(text);
    if (!problems.some(isRepeat)) problems.push(problem);
  }
  return problems;
}

/** Turns the one sentence about all missing topics into a line for each symptom and each hint. */
function splitMissingInputs(text) {
  const clauses = text.match(/^Waiting: (.*)\.$/s)?.[1].split("; ");
  if (!clauses) return [text];
  const symptoms = new Map(); // by their text without the topic
  const hints = [];
  for (const clause of clauses) {
    const [, start, topic, end] = clause.match(SILENT_TOPIC_PATTERN) ?? [];
    if (!topic) hints.push(clause);
    else if (symptoms.has(start + end)) symptoms.get(start + end).topics.push(topic);
    else symptoms.set(start + end, { start, topics: [topic], end });
  }
  const lines = [...symptoms.values()].map(
    ({ start, topics, end }) => `${start}${topics.join(", ")}${end}.`,
  );
  if (!hints.length && symptoms.has(NO_PUBLISHER_SYMPTOM)) hints.push(NO_INPUT_STEP);
  return [...lines, ...hints];
}

async function pollDiagnostics() {
  while (true) {
    updateStore({ diagnostics: await requestJson("diagnostics").catch(() => []) });
    await sleep(POLL_INTERVAL_S);
    await waitUntilVisible();
  }
}

function renderStatus() {
  const keyValuePairs = store.diagnostics.flatMap((status) => status.values);
  renderList(getElement("diagnostics"), keyValuePairs, ([key, value]) => [
    createElement("dt", {}, key),
    createElement("dd", {}, value),
  ]);
  renderList(getElement("problems"), collectProblems(), ({ severity, text }) =>
    createElement("li", { className: severity }, capitalize(text)),
  );
  renderList(getElement("chips"), collectChips(), ({ severity = "", text }) =>
    createElement("li", { className: `chip ${severity}` }, text),
  );
  const { mapState } = store;
  if (!mapState) return;
  getElement("coverage").textContent = formatPercent(mapState.labelledShare);
  getElement("coverage-bar").value = mapState.labelledShare;
  getElement("saved").textContent = formatSaveStatus(mapState);
  getElement("saved").title = mapState.store.path;
}

function collectChips() {
  const { mapState, connectionError } = store;
  if (connectionError || !mapState) return [{ severity: "error", text: "No mapper" }];
  const counts = [
    formatCount(mapState.keyframes.length, "keyframe"),
    formatCount(mapState.labelDetails.length, "label"),
  ];
  const hasNoFrames = getDiagnosticValue("frames") === "0";
  const activity = hasNoFrames
    ? { severity: "warning", text: "No camera" }
    : { text: capitalize(getDiagnosticValue("state") ?? "") };
  const orphanCount = mapState.labelDetails.filter(({ isOrphaned }) => isOrphaned).length;
  const orphanText = `${formatCount(orphanCount, "label")} whose object has left`;
  return [
    { text: counts.join(" · ") },
    activity,
    !hasNoFrames && LOCALIZATION_CHIPS[mapState.localization],
    describeFeatures(mapState.features),
    orphanCount && { severity: "warning", text: orphanText },
  ].filter((chip) => chip?.text);
}

function describeFeatures({ state, waiting_keyframes: waitingCount }) {
  if (state === "off") return { text: "Features off" };
  if (state === "unavailable") return { severity: "warning", text: "Features unavailable" };
  if (waitingCount)
    return { text: `${formatCount(waitingCount, "keyframe")} waiting for features` };
  return { text: state === "loading" ? "Loading features…" : "Features ready" };
}

/** The browser's clock may differ from the mapper's, so each is compared only with itself. */
function formatSaveStatus({ store: storeStatus, time, receiveTimeMs }) {
  if (storeStatus.saving && !store.connectionError) return "Saving…";
  if (storeStatus.saved_at === null) return "Not saved yet";
  const ageSeconds = time - storeStatus.saved_at + (Date.now() - receiveTimeMs) / 1000;
  return `Saved ${formatDuration(Math.max(0, ageSeconds))} ago`;
}

function formatDuration(seconds) {
  for (const [unit, unitSeconds] of Object.entries(SECONDS_BY_UNIT)) {
    if (seconds >= unitSeconds) return `${Math.floor(seconds / unitSeconds)} ${unit}`;
  }
  return `${Math.floor(seconds)} s`;
}
