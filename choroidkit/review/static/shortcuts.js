// Keyboard shortcuts. One table defines both the handlers and the help dialog.

import { createElement, getElement } from "./panels.js";

const ARROW_VECTORS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const TOOL_BY_KEY = { d: "drag", b: "bm", c: "csi", u: "unmeasurable", f: "fovea" };
const LAYERS = ["bm", "csi", "interval", "fovea", "lumen", "others", "suggestion"];

function isHandledByControl({ key, target }) {
  if (target.matches("button")) return key === " " || key === "Enter";
  return target.matches("select, input") && (key in ARROW_VECTORS || [" ", "Enter", "PageUp", "PageDown"].includes(key));
}

export function bindShortcuts(commands, viewer, tools) {
  const stepSlider = (id, stepCount) => {
    getElement(id).stepUp(stepCount);
    getElement(id).dispatchEvent(new Event("input"));
  };
  const handleArrow = (key, event) => {
    const [x, y] = ARROW_VECTORS[key];
    if (event.shiftKey) tools.dispatchFrameInput(() => tools.moveCursor(12 * x, 2 * y));
    else if (event.ctrlKey || event.metaKey) viewer.pan(-60 * x, -60 * y);
    else if (x) commands.stepScan(x);
    else commands.stepFrame(y);
  };
  // Each row is [label, description, keys, handler]. Rows with no handler are only for the help.
  const shortcuts = [
    ["A", "Accept, and go to the next scan", ["a"], commands.acceptScan],
    ["R", "Reject with a reason", ["r"], commands.rejectScan],
    ["← →", "Previous or next scan", Object.keys(ARROW_VECTORS), handleArrow],
    ["↑ ↓", "Previous or next frame"],
    ["PgUp PgDn", "Ten frames", ["PageUp", "PageDown"], (key) => commands.stepFrame(key === "PageUp" ? -10 : 10)],
    ["N", "The frame where one more stroke helps most", ["n"], commands.goToSuggestedFrame],
    ["V", "Clear view: flat, averaged and evenly lit", ["v"], commands.toggleEnhancement],
    ["T", "Take the suggested CSI", ["t"], commands.applySuggestion],
    ["S", "Whether strokes steer the frames beside them", ["s"], commands.togglePropagation],
    ["Q", "Next filter of the queue", ["q"], commands.cycleFilter],
    ["D B C U F", "Drag, draw BM, draw CSI, mark unmeasurable, move the fovea", Object.keys(TOOL_BY_KEY),
      (key) => commands.selectTool(TOOL_BY_KEY[key])],
    ["Shift+arrows", "Move the keyboard's cursor"],
    ["Space", "Put the pen down at the cursor, or lift it", [" "], () => tools.dispatchFrameInput(() => tools.togglePen())],
    ["Enter", "End a line of clicked points", ["Enter"], () => tools.dispatchFrameInput(() => tools.commitDrawing())],
    ["Esc", "Drop the stroke", ["Escape"], () => tools.cancelDrawing()],
    ["Z Y", "Undo or redo your last action, on whichever scan", ["z", "y"],
      (key, event) => (key === "y" || event.shiftKey ? commands.redo() : commands.undo())],
    ["1 to 7", "Show or hide each overlay", [..."1234567"], (key) => commands.toggleLayer(LAYERS[key - 1])],
    ["+ − 0", "Zoom in, out, or to fit; the wheel zooms too", [..."+=-0"],
      (key) => (key === "0" ? viewer.fitToCanvas() : viewer.zoom(key === "-" ? 0.8 : 1.25))],
    ["Ctrl+arrows", "Pan; or drag the background"],
    ["[ ]", "Brightness", [..."[]"], (key) => stepSlider("brightness", key === "[" ? -1 : 1)],
    [", .", "Contrast", [...",."], (key) => stepSlider("contrast", key === "," ? -1 : 1)],
    ["?", "This list", ["?"], commands.showHelp],
  ];
  getElement("shortcuts").append(...shortcuts.flatMap(([label, description]) =>
    [createElement("dt", {}, label), createElement("dd", {}, description)]));
  addEventListener("keydown", (event) => {
    const key = event.key.length === 1 ? event.key.toLowerCase() : event.key;
    const isBrowserShortcut = event.altKey || ((event.ctrlKey || event.metaKey) && !(key in ARROW_VECTORS || "zy".includes(key)));
    const handler = shortcuts.find(([, , keys]) => keys?.includes(key))?.[3];
    if (!handler || isBrowserShortcut || isHandledByControl(event) || document.querySelector("dialog[open]")) return;
    event.preventDefault();
    // Key auto-repeat must not give verdicts on unseen scans, nor queue tasks that outlast the key press.
    if (!(event.repeat && ("art".includes(key) || document.body.ariaBusy === "true"))) handler(key, event);
  });
}
