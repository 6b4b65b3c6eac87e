// Entry point: creates the components, and binds the commands to the controls and shortcuts.

import * as api from "./api.js";
import { ReviewController } from "./controller.js";
import { findNearestFrame } from "./map.js";
import * as panels from "./panels.js";
import { bindShortcuts } from "./shortcuts.js";
import { EditTools } from "./tools.js";
import { Viewer } from "./viewer.js";

const { getElement } = panels;
const TOOL_HINTS = {
  drag: "Drag a boundary up or down",
  bm: "Trace BM, or click points and press Enter",
  csi: "Trace the CSI, or click points and press Enter",
  unmeasurable: "Sweep over the stretch",
  fovea: "Click on the fovea",
};
const TABLE_POLL_INTERVAL_MS = 2000;
const viewer = new Viewer(getElement("viewer"));
const tools = new EditTools(viewer, (action, polyline) => controller.submitEdit(action, polyline));
let submitRejection = null;
let sliderFrameIndex = 0;

// A button's `data-command` is a key of this object.
const commands = {
  acceptScan: () => controller.prepareVerdict()?.({ kind: "accept" }),
  rejectScan() {
    submitRejection = controller.prepareVerdict();
    getElement("rejection-reason").value = "";
    if (submitRejection) getElement("rejection-dialog").showModal();
  },
  undo: () => controller.stepHistory("undo"),
  redo: () => controller.stepHistory("redo"),
  resetEdits: () => tools.dispatchFrameInput(() => controller.submitEdit({ kind: "reset" })),
  adjudicate: (grader, between) => controller.submitEdit({ kind: "settle", chosen: grader, between }),
  showHelp: () => getElement("help-dialog").showModal(),
  stepScan: (direction) => controller.stepScan(direction),
  stepFrame: (offset) => controller.goToFrame((index) => index + offset),
  goToFrame: (index) => controller.goToFrame(() => index),
  isVolume: () => Boolean(viewer.scan.map),
  goToSuggestedFrame: () => controller.goToSuggestedFrame(),
  applySuggestion: () =>
    tools.dispatchFrameInput(() => tools.applySuggestion() || panels.showMessage("There is no suggestion on this frame.", "info")),
  toggleEnhancement: () => tools.dispatchInput(() => {
    viewer.isEnhanced = !viewer.isEnhanced;
    renderToolbar();
    controller.reloadFrame(true);
  }),
  togglePropagation() {
    tools.shouldPropagate = !tools.shouldPropagate;
    renderToolbar();
  },
  cycleFilter() {
    getElement("filter").selectedIndex = (getElement("filter").selectedIndex + 1) % getElement("filter").length;
    renderFilteredQueue();
  },
  selectTool: (tool) => tools.dispatchInput(() => {
    tools.commitDrawing();
    tools.activeTool = tool;
    renderToolbar();
  }),
  toggleLayer(layer) {
    viewer.layers[layer] = !viewer.layers[layer];
    renderToolbar();
    if (layer === "lumen") controller.reloadFrame();
  },
};
const controller = new ReviewController(viewer, tools, commands);

function renderFilteredQueue() {
  panels.renderQueue(controller.filterQueue());
  panels.renderCurrentEntry(controller.queue[controller.currentIndex], controller.queue);
}

function renderToolbar() {
  const toggleStates = { toggleEnhancement: viewer.isEnhanced, togglePropagation: tools.shouldPropagate };
  for (const button of document.querySelectorAll("[data-tool], [data-layer], .toggle")) {
    const { tool, layer, command } = button.dataset;
    button.ariaPressed = String(tool === tools.activeTool || Boolean(viewer.layers[layer] || toggleStates[command]));
  }
  getElement("hint").textContent = TOOL_HINTS[tools.activeTool];
  viewer.render();
}

async function pollTableStatus() {
  const { problem } = await api.getTableStatus().catch((error) => ({ problem: error.message }));
  panels.showBanner("table-error", problem);
  setTimeout(pollTableStatus, TABLE_POLL_INTERVAL_MS);
}

for (const button of document.querySelectorAll("[data-command], [data-tool], [data-layer]")) {
  const { command, tool, layer } = button.dataset;
  button.onclick = ({ detail: clickCount }) => {
    if (clickCount > 1 && command === "acceptScan") return;
    command ? commands[command]() : tool ? commands.selectTool(tool) : commands.toggleLayer(layer);
  };
}
// Blur a control after a mouse click, so that it does not capture the keyboard shortcuts.
addEventListener("click", ({ detail, target }) => detail && target.closest("button, [type=range]")?.blur());
for (const id of ["brightness", "contrast"]) {
  getElement(id).oninput = () => Object.assign(viewer, { [id]: getElement(id).valueAsNumber }).render();
}
for (const button of document.querySelectorAll("dialog .close")) button.onclick = () => button.closest("dialog").close();
getElement("rejection-dialog").onsubmit = () => submitRejection({ kind: "reject", reason: getElement("rejection-reason").value.trim() });
getElement("filter").onchange = () => {
  renderFilteredQueue();
  if (getElement("filter").dataset.usedPointer) getElement("filter").blur();
};
getElement("filter").onpointerdown = getElement("filter").onkeydown = ({ type, target }) =>
  (target.dataset.usedPointer = type === "pointerdown" ? "yes" : "");
getElement("queue").onclick = ({ target }) => target.closest("li") && controller.openScan(Number(target.closest("li").id.slice("scan-".length)));
getElement("frame-slider").oninput = () => {
  sliderFrameIndex = getElement("frame-slider").valueAsNumber;
  controller.goToFrame(() => sliderFrameIndex);
};
getElement("map").onclick = ({ offsetX, offsetY, target }) =>
  commands.goToFrame(findNearestFrame(viewer.scan, [offsetX / target.clientWidth, offsetY / target.clientHeight]));
addEventListener("beforeunload", (event) => (tools.isDrawing || viewer.pendingPolylines.size) && event.preventDefault());
bindShortcuts(commands, viewer, tools);
renderToolbar();
pollTableStatus();

const { grader, blind, unread: unreadableCount, whose: graderNotice, scans } = await api.getQueue();
controller.queue = scans;
getElement("grader").textContent = blind ? `${grader}, blind` : grader;
document.querySelector("[data-layer=others]").hidden = blind;
panels.showBanner("grader-notice", graderNotice);
panels.showBanner("unreadable-notice", unreadableCount && `${unreadableCount} more could not be read: see choroidkit report.`);
renderFilteredQueue();
controller.openScan((scans[location.hash.slice(1)] ?? scans.find((scan) => !panels.hasVerdict(scan)) ?? scans[0]).index);
