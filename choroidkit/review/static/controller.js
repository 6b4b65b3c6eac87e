// The current scan and every operation on it. Operations run serially, in the order of their requests.

import * as api from "./api.js";
import { renderMap } from "./map.js";
import * as panels from "./panels.js";

// A verdict within this time of advancing to a scan is ignored, as a repeat of the previous one.
const VERDICT_DEBOUNCE_MS = 350;
// A volume's slow measures are fetched after this much idle time.
const IDLE_DELAY_MS = 700;
const ACTION_LABELS = {
  draw: "a line", unmeasurable: "an unmeasurable stretch", fovea: "the fovea's place", accept: "the acceptance",
  reject: "the rejection", reset: "starting again", settle: "the choice of a grader",
};

export class ReviewController {
  queue = [];
  currentIndex = 0;
  #lastTask = Promise.resolve();
  #pendingTaskCount = 0;
  #mapImage = null;
  // Identifies the displayed result. A queued verdict is discarded if this object has been replaced.
  #displayToken = null;
  #idleTimer = 0;

  constructor(viewer, tools, commands) {
    Object.assign(this, { viewer, tools, commands });
  }

  filterQueue() {
    const filter = panels.getElement("filter").value;
    const matchesFilter = (scan) =>
      [scan.status, scan.done, scan.disputed && "disputed", !panels.hasVerdict(scan) && "open", "all"].includes(filter);
    return this.queue.filter(matchesFilter);
  }

  openScan = (index) => this.#enqueueNavigation(() => this.#openScan(index));

  stepScan = (direction) => this.#enqueueNavigation(() => this.#stepScan(direction));

  // `selectIndex` maps the frame index at the time that the task runs to the target index.
  goToFrame = (selectIndex) => this.#enqueueNavigation(async () => {
    const { scan, frame } = this.viewer;
    const targetIndex = frame && Math.min(Math.max(selectIndex(frame.index), 0), scan.shape[0] - 1);
    if (frame && targetIndex !== frame.index) await this.#loadFrame(targetIndex);
  });

  // The index is read inside the task, because a pending edit may change the suggestion.
  goToSuggestedFrame = () => this.#enqueueNavigation(async () => {
    const frameIndex = this.viewer.scan?.map?.helpful ?? null;
    if (frameIndex === null) panels.showMessage("No frame needs another stroke.", "info");
    else await this.#loadFrame(frameIndex);
  });

  reloadFrame = (shouldRefit = false) => this.#enqueueNavigation(async () => {
    if (this.viewer.frame) await this.#loadFrame(this.viewer.frame.index);
    if (shouldRefit) this.viewer.fitToCanvas();
  });

  // `polyline` is drawn until the server responds.
  submitEdit(action, polyline) {
    const { pendingPolylines } = this.viewer;
    if (polyline) pendingPolylines.add(polyline);
    this.#enqueueTask(() => this.#saveAction(action).finally(() => {
      pendingPolylines.delete(polyline);
      this.viewer.render();
    }));
  }

  // Return a function that submits a verdict on the result displayed now, or null if a verdict is not allowed yet.
  prepareVerdict() {
    if (this.tools.isDrawing) {
      this.tools.commitDrawing();
      panels.showMessage("The line is ended. Look at its figures, and then give your verdict.", "info");
      return null;
    }
    const token = this.#displayToken;
    if (!token || performance.now() < token.validFrom) return null;
    return (verdict) => this.#enqueueNavigation(async () => {
      if (token !== this.#displayToken) return;
      if (verdict.kind !== "accept" || this.viewer.scan.verdict !== "accepted") await this.#saveAction(verdict);
      const { name, status, reason } = this.viewer.scan;
      await this.#stepScan(1, VERDICT_DEBOUNCE_MS);
      if (verdict.kind === "accept" && status !== "ok") panels.showMessage(`${name} is accepted, but its status stays ${status}: ${reason}.`, "info");
    });
  }

  // `operation` is "undo" or "redo". Undo first removes unsaved control points.
  stepHistory(operation) {
    this.tools.dispatchInput(() => (operation === "undo" && this.tools.removeLastControlPoint()) || this.#stepHistory(operation));
  }

  #stepHistory(operation) {
    this.#enqueueNavigation(async () => {
      const { index, kind, frame: frameIndex } = await api.postHistoryOperation(operation);
      if (index !== this.currentIndex || !this.viewer.frame) await this.#openScan(index, frameIndex);
      else {
        await this.#setScan(await api.getScan(index, true));
        await this.#loadFrame(frameIndex ?? this.viewer.frame.index);
      }
      const frameSuffix = frameIndex !== null && this.viewer.scan.map ? `, frame ${frameIndex}` : "";
      const verb = operation === "undo" ? "Undone" : "Redone";
      panels.showMessage(`${verb}: ${ACTION_LABELS[kind]} (${this.queue[index].name}${frameSuffix}).`, "info");
    });
  }

  #enqueueTask(task) {
    if (!this.#pendingTaskCount) panels.showMessage("");
    document.body.ariaBusy = String(++this.#pendingTaskCount > 0);
    this.#lastTask = this.#lastTask.then(task).catch(async (error) => {
      // Invalidate verdicts queued after the failed task, since they assumed that it would succeed.
      this.#displayToken &&= { ...this.#displayToken };
      if (error.isConflict) await this.#openScan(this.currentIndex, this.viewer.frame?.index).catch(() => {});
      panels.showMessage(error.message);
    }).finally(() => (document.body.ariaBusy = String(--this.#pendingTaskCount > 0)));
    return this.#lastTask;
  }

  // Commit any unfinished drawing, and buffer further input until `task` has run.
  #enqueueNavigation(task) {
    this.tools.dispatchInput(() => {
      this.tools.commitDrawing();
      const resumeInput = this.tools.suspendInput();
      this.#enqueueTask(task).then(resumeInput);
    });
  }

  async #openScan(index, frameIndex = null, debounceMs = 0) {
    const { viewer } = this;
    this.currentIndex = index;
    history.replaceState(null, "", `#${index}`);
    viewer.scan = viewer.frame = viewer.cursor = this.#displayToken = null;
    viewer.render();
    panels.clearScanDetails(this.queue[index].name);
    panels.renderCurrentEntry(this.queue[index], this.queue);
    await this.#setScan(await api.getScan(index, true));
    const { fovea, shape } = viewer.scan;
    await this.#loadFrame(Math.min(frameIndex ?? fovea?.[0] ?? shape[0] >> 1, shape[0] - 1));
    viewer.fitToCanvas();
    this.#displayToken = { validFrom: performance.now() + debounceMs };
  }

  async #stepScan(direction, debounceMs = 0) {
    const candidates = this.filterQueue().filter((scan) => (scan.index - this.currentIndex) * direction > 0);
    if (candidates.length) return this.#openScan(candidates.at(direction > 0 ? 0 : -1).index, null, debounceMs);
    const remainingCount = this.queue.filter((scan) => !panels.hasVerdict(scan)).length;
    const progressText = remainingCount ? `${remainingCount} not yet judged.` : "All are judged and saved; you can close this tab.";
    panels.showMessage(`This is the ${direction > 0 ? "last" : "first"} scan in the list. ${progressText}`, "info");
  }

  async #saveAction(action) {
    if (!this.viewer.frame) return;
    const [{ revision, shown }, { index, image }] = [this.viewer.scan, this.viewer.frame];
    const { scan, frame: boundaries } = await api.postChange(this.currentIndex, { revision, shown, frame: index, action });
    await this.#setScan(scan);
    // Drawing a frame's first BM changes its flattening shifts, so the enhanced image is stale.
    const isImageStale = this.viewer.isEnhanced && String(boundaries.shifts) !== String(this.viewer.frame.shifts);
    await (isImageStale ? this.#loadFrame(index) : this.#setFrame(index, boundaries, image));
  }

  async #setScan(scan) {
    this.#mapImage = await api.loadImage(scan.map?.image);
    this.viewer.scan = scan;
    this.#renderPanels(scan);
    clearTimeout(this.#idleTimer);
    if (scan.partial) this.#idleTimer = setTimeout(() => this.#loadSlowMeasures(scan).catch(() => {}), IDLE_DELAY_MS);
  }

  async #loadSlowMeasures(partialScan) {
    const fullScan = await api.getScan(partialScan.index);
    const isSameVersion = fullScan.revision === partialScan.revision && fullScan.shown === partialScan.shown;
    if (isSameVersion && this.viewer.scan === partialScan) this.#renderPanels(fullScan);
  }

  #renderPanels(scan) {
    const { index, name, status, done, disputed } = scan;
    panels.renderCurrentEntry((this.queue[index] = { index, name, status, done, disputed }), this.queue);
    panels.renderScanDetails(scan, this.commands);
  }

  async #loadFrame(index) {
    const [boundaries, image] = await Promise.allSettled([
      api.getBoundaries(this.currentIndex, index),
      api.getFrameImage(this.currentIndex, index, this.viewer.isEnhanced),
    ]);
    // Prefer the JSON request's error, since a failed image load has no message from the server.
    if (boundaries.reason ?? image.reason) throw boundaries.reason ?? image.reason;
    await this.#setFrame(index, boundaries.value, image.value);
  }

  async #setFrame(index, boundaries, image) {
    const { viewer } = this;
    const { isEnhanced } = viewer;
    viewer.frame = { ...boundaries, index, image, isFlattened: isEnhanced && boundaries.shifts !== null };
    viewer.render();
    renderMap(viewer.scan, this.#mapImage, index);
    document.querySelector("[data-command=applySuggestion]").disabled = boundaries.suggestion.every((row) => row === null);
    if (!viewer.layers.lumen) return;
    viewer.frame.lumenImage = await api.getLumenImage(this.currentIndex, index, isEnhanced);
    viewer.render();
    if (!viewer.frame.lumenImage) panels.showMessage("No lumen was measured. Run `choroidkit quantify --cvi` first.", "info");
  }
}
