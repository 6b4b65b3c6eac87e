// Converts pointer and keyboard gestures into edit actions, which the server applies and measures.

import { displaceSegment, interpolatePoints, toPolyline } from "./curves.js";
import { showMessage } from "./panels.js";

// The maximum distance from a boundary at which a drag selects it, in screen pixels.
const HIT_RADIUS_PX = 16;
// A gesture that moves less than this many screen pixels is a click.
const CLICK_TOLERANCE_PX = 6;
const computeDistance = ([ax, ay], [bx, by]) => Math.hypot(ax - bx, ay - by);

export class EditTools {
  activeTool = "drag";
  shouldPropagate = true;
  #gesture = null;
  #controlPoints = [];
  #suspendCount = 0;
  #bufferedInputs = [];

  constructor(viewer, onEdit) {
    Object.assign(this, { viewer, onEdit });
    const { canvas } = viewer;
    const onPointerEvent = (type, handler) => canvas.addEventListener(type, ({ offsetX, offsetY, movementX, movementY, button }) =>
      this.dispatchFrameInput(() => handler([offsetX, offsetY], button, [movementX, movementY])));
    canvas.addEventListener("pointerdown", (event) => canvas.setPointerCapture(event.pointerId));
    onPointerEvent("pointerdown", (position, button) => {
      viewer.cursor = null;
      this.#gesture = button === 0 ? this.#createGesture(viewer.toImage(position)) : { isPan: true };
    });
    onPointerEvent("pointermove", (position, _, movement) => {
      if (this.#gesture?.isPan) viewer.pan(...movement);
      else if (this.#gesture && (position[1] < 0 || position[1] > canvas.clientHeight)) this.#gesture.hasLeftCanvas = true;
      else if (this.#gesture && !viewer.cursor) this.#updateGesture(viewer.toImage(position));
    });
    onPointerEvent("pointerup", () => this.#endGesture());
    onPointerEvent("pointercancel", () => this.cancelDrawing());
    canvas.oncontextmenu = (event) => event.preventDefault();
    canvas.onwheel = (event) => {
      event.preventDefault();
      viewer.zoom(Math.exp(-event.deltaY / 600), [event.offsetX, event.offsetY]);
    };
  }

  // Buffer input while another frame loads. The returned function resumes, and replays the input on that frame.
  suspendInput() {
    this.#suspendCount++;
    return () => {
      this.#suspendCount--;
      while (!this.#suspendCount && this.#bufferedInputs.length) this.#bufferedInputs.shift()();
    };
  }

  // Call `handler` now, or buffer it if input is suspended.
  dispatchInput(handler) {
    if (this.#suspendCount) this.#bufferedInputs.push(handler);
    else handler();
  }

  // As `dispatchInput`, but skip `handler` if no frame is loaded.
  dispatchFrameInput = (handler) => this.dispatchInput(() => this.viewer.frame && handler());

  // Move the keyboard cursor by (`dx`, `dy`) screen pixels.
  moveCursor(dx, dy) {
    const { viewer } = this;
    const centreColumn = viewer.scan.shape[2] >> 1;
    const [x, y] = viewer.toScreen(viewer.cursor ?? [centreColumn, viewer.frame.csi[centreColumn] ?? viewer.scan.shape[1] / 2]);
    viewer.cursor = this.#clampToImage(viewer.toImage([x + dx, y + dy]));
    if (this.#gesture) this.#updateGesture(viewer.cursor);
    viewer.render();
  }

  // Start a gesture at the keyboard cursor, or end the current one.
  togglePen() {
    if (this.#gesture) return this.#endGesture();
    this.moveCursor(0, 0);
    const gesture = this.#createGesture(this.viewer.cursor);
    this.#gesture = gesture.isPan ? null : gesture;
    if (this.activeTool === "fovea") this.#endGesture();
  }

  get isDrawing() {
    return Boolean(this.#gesture?.hasMoved) || this.#controlPoints.length > 1;
  }

  // Submit the current gesture and control points, if any.
  commitDrawing() {
    if (this.#gesture) this.#endGesture();
    const controlPoints = this.#controlPoints.splice(0);
    if (controlPoints.length > 1) this.#submitPolyline(this.activeTool, interpolatePoints(controlPoints, this.viewer.getRowShift));
    this.#updatePreview();
  }

  cancelDrawing() {
    this.#gesture = null;
    this.#controlPoints = [];
    this.#updatePreview();
  }

  // Return false if there was no control point.
  removeLastControlPoint() {
    const wasRemoved = Boolean(this.#controlPoints.pop());
    this.#updatePreview();
    return wasRemoved;
  }

  // Submit the suggested CSI. Return false if the frame has none.
  applySuggestion() {
    const points = toPolyline(this.viewer.frame.suggestion).filter(Boolean);
    if (points.length) this.#submitPolyline("csi", points, { suggested: true });
    return points.length > 0;
  }

  #clampToImage([x, y]) {
    const [, rows, columns] = this.viewer.scan.shape;
    return [Math.min(Math.max(x, 0), columns - 0.01), Math.min(Math.max(y, 0), rows)];
  }

  #createGesture(point) {
    const start = this.#clampToImage(point);
    if (this.activeTool !== "drag") return { kind: this.activeTool, start, points: [start] };
    const { frame, layers, toScreen } = this.viewer;
    const getDistanceToBoundary = (name) => {
      const row = frame[name][Math.floor(point[0])] ?? null;
      return row === null || !layers[name] ? Infinity : computeDistance(toScreen([point[0], row]), toScreen(point));
    };
    const kind = getDistanceToBoundary("bm") < getDistanceToBoundary("csi") ? "bm" : "csi";
    return getDistanceToBoundary(kind) < HIT_RADIUS_PX ? { kind, start, isDrag: true, points: [] } : { isPan: true };
  }

  #updateGesture(point) {
    const gesture = this.#gesture;
    const { frame, toScreen, getRowShift } = this.viewer;
    const [clampedPoint, { start }] = [this.#clampToImage(point), gesture];
    gesture.hasMoved ||= computeDistance(toScreen(point), toScreen(start)) >= (gesture.isDrag ? 2 : CLICK_TOLERANCE_PX);
    if (gesture.isDrag) {
      gesture.points = displaceSegment(frame[gesture.kind], start[0], point[1] - getRowShift(point[0]) - start[1] + getRowShift(start[0]));
    } else {
      // Reversing direction discards the points beyond the pointer, so each column has one row.
      const isBeforePointer = ([x]) => (x - start[0]) * (clampedPoint[0] - x) > 0;
      gesture.points = [start, ...gesture.points.filter(isBeforePointer), clampedPoint];
    }
    this.#updatePreview();
  }

  #endGesture() {
    const { kind, start, points, hasMoved, isDrag, hasLeftCanvas } = this.#gesture ?? {};
    this.#gesture = null;
    if (!points) return;
    const { frame, scan, getRowShift } = this.viewer;
    const columns = [start, points.at(-1) ?? start].map(([x]) => x + scan.origin[0]);
    if (kind === "fovea") this.onEdit({ kind, frame: frame.index, column: columns[1] });
    else if (kind === "unmeasurable") hasMoved && this.onEdit({ kind, frame: frame.index, start: columns[0], end: columns[1] });
    else if (hasLeftCanvas) showMessage("That line was not saved: it ran out of the view.");
    else if (isDrag) hasMoved && this.#submitPolyline(kind, points);
    else if (!hasMoved) this.#addControlPoint(start);
    else {
      // One control point before a freehand gesture is treated as accidental. Two or more join its curve.
      const controlPoints = this.#controlPoints.splice(0);
      this.#submitPolyline(kind, interpolatePoints([...(controlPoints.length > 1 ? controlPoints : []), ...points], getRowShift));
    }
    this.#updatePreview();
  }

  // A second click on the last point ends the line.
  #addControlPoint(point) {
    const { toScreen } = this.viewer;
    const isRepeatClick = this.#controlPoints.length && computeDistance(toScreen(this.#controlPoints.at(-1)), toScreen(point)) < CLICK_TOLERANCE_PX;
    if (isRepeatClick) this.commitDrawing();
    else this.#controlPoints.push(point);
  }

  #submitPolyline(boundary, polyline, extraFields = {}) {
    const [left, top] = this.viewer.scan.origin;
    const points = polyline.map(([x, y]) => [x + left, y + top]);
    this.onEdit({ kind: "draw", frame: this.viewer.frame.index, boundary, points, steers: this.shouldPropagate, ...extraFields }, polyline);
  }

  #updatePreview() {
    const { kind = this.activeTool, points = [], isDrag } = this.#gesture ?? {};
    const isBoundary = kind === "bm" || kind === "csi";
    const polyline = isDrag ? points : isBoundary ? interpolatePoints([...this.#controlPoints, ...points], this.viewer.getRowShift) : [];
    const rangeColumns = isBoundary || !points.length ? [] : [points[0][0], points.at(-1)[0]];
    this.viewer.preview = { polyline, rangeColumns, controlPoints: this.#controlPoints };
    this.viewer.render();
  }
}
