// The HTTP client. Paths are relative, so every request includes the token in the page's URL.

// Send a GET, or a POST if `body` is given. The error for HTTP 409 has `isConflict` set.
async function fetchJson(path, body) {
  const options = body && { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  const response = await fetch(`api/${path}`, options).catch(() => {
    throw new Error("The server has stopped, so nothing more is saved. Start `choroidkit review` again.");
  });
  if (response.ok) return response.json();
  const errorBody = await response.json().catch(() => ({ error: response.statusText }));
  throw Object.assign(new Error(errorBody.error), { isConflict: response.status === 409 });
}

export async function loadImage(url) {
  if (!url) return null;
  const image = new Image();
  image.src = url;
  await image.decode();
  return image;
}

const buildFramePath = (scanIndex, frameIndex, resource, isEnhanced) =>
  `scans/${scanIndex}/${frameIndex}/${resource}${isEnhanced ? "?clear" : ""}`;

export const getQueue = () => fetchJson("queue");
export const getTableStatus = () => fetchJson("tables");
// With `allowPartial`, the server may omit a volume's slow measures.
export const getScan = (scanIndex, allowPartial) => fetchJson(`scans/${scanIndex}${allowPartial ? "?quick" : ""}`);
export const getBoundaries = (scanIndex, frameIndex) => fetchJson(`scans/${scanIndex}/${frameIndex}`);
export const getFrameImage = (scanIndex, frameIndex, isEnhanced) =>
  loadImage(`api/${buildFramePath(scanIndex, frameIndex, "image", isEnhanced)}`);
export const getLumenImage = async (scanIndex, frameIndex, isEnhanced) =>
  loadImage((await fetchJson(buildFramePath(scanIndex, frameIndex, "lumen", isEnhanced))).url);
export const postChange = (scanIndex, change) => fetchJson(`scans/${scanIndex}`, change);
// `operation` is "undo" or "redo".
export const postHistoryOperation = (operation) => fetchJson(operation, {});
