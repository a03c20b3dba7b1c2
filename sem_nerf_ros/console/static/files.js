// Saving and exporting the map, downloading exports, and saving and loading classes files.

import { requestJson, requestReply } from "./api.js";
import { createElement, getElement, renderList, showToast } from "./dom.js";
import { capitalize, formatCount } from "./format.js";
import { store, subscribe } from "./store.js";

const SERVICE_TIMEOUT_S = 125; // longer than the server's
const UPLOAD_CHUNK_BYTES = 90_000; // its Base64 form fits one request
const OBJECT_URL_LIFETIME_MS = 60_000;
const CLASSES_FILE_NAME = "taught-classes.json";

let serviceController = new AbortController();

export function initializeFiles() {
  for (const button of [getElement("save"), getElement("export")]) {
    button.onclick = () => runTask(button, () => callService(button.value));
  }
  getElement("save-classes").onclick = ({ target }) => runTask(target, downloadClasses);
  const fileInput = getElement("classes-file");
  getElement("load-classes").onclick = () => fileInput.click();
  fileInput.onchange = async () => {
    const [file] = fileInput.files;
    if (file) await runTask(getElement("load-classes"), () => uploadClasses(file));
    fileInput.value = ""; // so that the same file can be chosen again
  };
  subscribe(["connectionError"], () => {
    if (store.connectionError) serviceController.abort();
    else serviceController = new AbortController();
  });
  subscribe(["mapState"], () => {
    renderList(getElement("exports"), store.mapState?.exports.toReversed() ?? [], createExportRow);
  });
}

/** Disables `button` while `task` runs, and shows the message that it returns or throws. */
async function runTask(button, task) {
  button.disabled = true;
  try {
    showToast(await task(), "", "files");
  } catch (error) {
    showToast(
      `${button.textContent.trim()} is not confirmed. ${capitalize(error.message)}`,
      "error",
      "files",
    );
  }
  button.disabled = false;
}

async function callService(name) {
  const { signal } = serviceController;
  const options = { signal, timeoutSeconds: SERVICE_TIMEOUT_S };
  const { success, message } = await requestJson(`services/${name}`, options).catch((error) => {
    throw signal.aborted ? new Error(store.connectionError) : error;
  });
  if (!success) throw new Error(message);
  return message;
}

function createExportRow(path) {
  const fileName = path.split("/").at(-1);
  const kind = fileName.endsWith(".json") ? "Class names and colours" : "Labelled point cloud";
  const text = createElement(
    "span",
    { className: "lines" },
    kind,
    createElement("small", {}, path),
  );
  const button = createElement("button", { ariaLabel: `Download ${fileName}` }, "Download");
  button.onclick = () => runTask(button, () => downloadExport(path, fileName));
  return createElement("li", {}, text, button);
}

async function downloadExport(path, fileName) {
  const chunks = [];
  for (let offset = 0, size = Infinity; offset < size; offset += chunks.at(-1).byteLength) {
    const reply = await requestReply({ ask: "download", path, offset });
    chunks.push(reply.parts.data);
    size = reply.size;
  }
  return saveBlob(new Blob(chunks), fileName);
}

async function downloadClasses() {
  const { parts } = await requestReply({ ask: "export_classes" });
  return saveBlob(new Blob([parts.data]), CLASSES_FILE_NAME);
}

function saveBlob(blob, fileName) {
  const href = URL.createObjectURL(blob);
  createElement("a", { href, download: fileName }).click();
  setTimeout(() => URL.revokeObjectURL(href), OBJECT_URL_LIFETIME_MS);
  return `Downloaded ${fileName}`;
}

async function uploadClasses(file) {
  for (let offset = 0; ; offset += UPLOAD_CHUNK_BYTES) {
    const buffer = await file.slice(offset, offset + UPLOAD_CHUNK_BYTES).arrayBuffer();
    const data = btoa(Array.from(new Uint8Array(buffer), (b) => String.fromCharCode(b)).join(""));
    const { names } = await requestReply({ ask: "import_classes", size: file.size, offset, data });
    if (names) return `Loaded ${formatCount(names.length, "class", "classes")} from ${file.name}`;
  }
}
