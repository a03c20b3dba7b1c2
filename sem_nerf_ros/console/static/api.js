// Requests to the console's server, which forwards them to the mapper. See docs/console.md.

import { getElement, showDialog } from "./dom.js";
import { capitalize } from "./format.js";
import { updateStore } from "./store.js";

export const RETRY_DELAY_S = 1;
const DEFAULT_TIMEOUT_S = 12;
const LENGTH_PREFIX_BYTES = 4;
const TOKEN_STORAGE_KEY = "token";
const UNAUTHORIZED_STATUS = 401;
const REJECTED_STATUSES = [400, 413];

const clientId = generateId();

/** The server will never accept the request, so it must not be retried. */
export class RequestRejectedError extends Error {}

// crypto.randomUUID is unavailable over plain HTTP, which is how a tablet reaches a robot.
export function generateId() {
  const words = [...crypto.getRandomValues(new Uint32Array(3))];
  return words.map((word) => word.toString(36)).join("");
}

export function sleep(seconds) {
  return new Promise((resolve) => setTimeout(resolve, 1000 * seconds));
}

export function initializeToken() {
  readTokenFromUrl();
  addEventListener("hashchange", readTokenFromUrl);
}

/** Posts an empty request to `api/<path>`, and returns the parsed JSON response. */
export async function requestJson(path, options) {
  return JSON.parse(decodeText(await postRequest(path, {}, options)));
}

/** Sends a request to the mapper. Returns the reply's header, with bytes by name in `parts`. */
export async function sendRequest(body, options) {
  const reply = decodeReply(await postRequest("ask", { ...body, client: clientId }, options));
  updateStore({ connectionError: "" });
  return reply;
}

/** Repeats a request until the mapper has its result. Throws an Error if the mapper refuses it. */
export async function requestReply(body, options) {
  while (true) {
    const reply = await sendRequest(body, options);
    if (reply.error) throw new Error(reply.error);
    if (!reply.unchanged) return reply;
  }
}

/** Requests each newer version until `signal` aborts. `onReply` is awaited between requests. */
export async function longPoll(createRequest, onReply, { signal, timeoutSeconds, onError } = {}) {
  let version;
  while (!signal?.aborted) {
    try {
      const request = { ...createRequest(), have: version };
      const reply = await sendRequest(request, { signal, timeoutSeconds });
      if (!reply.unchanged && !signal?.aborted) await onReply(reply);
      version = reply.version ?? version;
    } catch (error) {
      onError?.(error);
      await sleep(RETRY_DELAY_S);
    }
    await waitUntilVisible();
  }
}

/** Polling waits for this, so that a hidden tab puts no load on the mapper. */
export async function waitUntilVisible() {
  while (document.hidden) {
    await new Promise((resolve) => {
      document.addEventListener("visibilitychange", resolve, { once: true });
    });
  }
}

/** Returns the decompressed ArrayBuffer of a reply's zlib part. */
export function decompress(part) {
  const stream = new Response(part).body.pipeThrough(new DecompressionStream("deflate"));
  return new Response(stream).arrayBuffer();
}

/** Returns the ImageBitmap of a reply's JPEG part. */
export function decodeImage(part) {
  return createImageBitmap(new Blob([part]));
}

async function postRequest(path, body, { signal, timeoutSeconds = DEFAULT_TIMEOUT_S } = {}) {
  const token = loadToken();
  const controller = new AbortController();
  const abort = () => controller.abort();
  const timer = setTimeout(abort, 1000 * timeoutSeconds);
  signal?.addEventListener("abort", abort);
  if (signal?.aborted) abort();
  let response;
  let buffer;
  try {
    response = await fetch(`api/${path}`, {
      method: "POST",
      headers: { authorization: `Bearer ${token}` },
      body: JSON.stringify(body),
      signal: controller.signal,
    });
    buffer = await response.arrayBuffer(); // each read of a Blob waits for another process
  } catch {
    throw new Error("No connection");
  } finally {
    clearTimeout(timer);
    signal?.removeEventListener("abort", abort);
  }
  if (response.ok) return buffer;
  // The operator may have entered another token while this request was in flight.
  if (response.status === UNAUTHORIZED_STATUS && token === loadToken()) promptForToken(token);
  const message = capitalize(decodeText(buffer));
  if (REJECTED_STATUSES.includes(response.status)) throw new RequestRejectedError(message);
  throw new Error(message);
}

function decodeText(buffer) {
  return new TextDecoder().decode(buffer);
}

function decodeReply(buffer) {
  const headerSize = new DataView(buffer).getUint32(0, true);
  let offset = LENGTH_PREFIX_BYTES + headerSize;
  const header = JSON.parse(decodeText(buffer.slice(LENGTH_PREFIX_BYTES, offset)));
  const parts = {};
  for (const [name, size] of header.parts) {
    parts[name] = buffer.slice(offset, offset + size);
    offset += size;
  }
  return { ...header, parts };
}

function loadToken() {
  return localStorage.getItem(TOKEN_STORAGE_KEY) ?? "";
}

/** `text` is a token, or an address that ends in one. */
function saveToken(text) {
  localStorage.setItem(TOKEN_STORAGE_KEY, text.split("token=").pop().trim());
  getElement("token-dialog").close();
}

function readTokenFromUrl() {
  if (!location.hash.startsWith("#token=")) return;
  saveToken(location.hash);
  history.replaceState(null, "", location.pathname);
}

function promptForToken(rejectedToken) {
  getElement("token-error").hidden = !rejectedToken;
  const dialog = getElement("token-dialog");
  if (!dialog.open) showDialog(dialog, (fields) => saveToken(fields.token.value));
}
