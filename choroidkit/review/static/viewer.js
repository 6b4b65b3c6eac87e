// Renders a B-scan and its overlays. Points are [column, row] in the frame's pixels.

import { toPolyline } from "./curves.js";
import { getColour, getGraderStyle } from "./panels.js";

// The colour name and dash pattern for each value in `frame.kinds`.
const CSI_STYLES = { seen: ["csi", []], inferred: ["csi", [7, 6]], steered: ["drawn", [7, 6]], drawn: ["drawn", []] };

export class Viewer {
  layers = { bm: true, csi: true, interval: true, fovea: true, lumen: false, others: true, suggestion: true };
  isEnhanced = false;
  brightness = 1;
  contrast = 1;
  scan = null;
  frame = null; // { index, image, lumenImage, isFlattened, ...boundaries }
  preview = null; // the unfinished drawing: { polyline, rangeColumns, controlPoints }
  pendingPolylines = new Set(); // submitted edits that await the server's response
  cursor = null; // the keyboard cursor's point
  #scale = [1, 1];
  #offset = [0, 0];

  constructor(canvas) {
    this.canvas = canvas;
    this.context = canvas.getContext("2d");
    new ResizeObserver(() => this.fitToCanvas()).observe(canvas);
  }

  // Return the number of rows by which flattening shifts column `x` upwards.
  getRowShift = (x) => (this.frame?.isFlattened ? (this.frame.shifts[Math.floor(x)] ?? this.frame.shifts.at(x < 0 ? 0 : -1)) : 0);
  toScreen = ([x, y]) => [x * this.#scale[0] + this.#offset[0], (y - this.getRowShift(x)) * this.#scale[1] + this.#offset[1]];
  toImage = ([left, top]) => {
    const x = (left - this.#offset[0]) / this.#scale[0];
    return [x, (top - this.#offset[1]) / this.#scale[1] + this.getRowShift(x)];
  };

  fitToCanvas() {
    if (!this.scan) return;
    const [, rows, columns] = this.scan.shape;
    const [lateralUm, axialUm] = this.scan.pixel_um;
    const aspectRatio = lateralUm && axialUm ? Math.max(0.5, (3 * axialUm) / lateralUm) : 1;
    const { clientWidth: width, clientHeight: height } = this.canvas;
    // Vitreous and sclera may be cropped, so that the B-scan fills the canvas's width.
    const bmRows = toPolyline(this.frame?.bm ?? []).filter(Boolean).map(([x, y]) => y - this.getRowShift(x));
    const centreRow = bmRows.length ? (Math.min(...bmRows) + Math.max(...bmRows)) / 2 : rows / 2;
    const visibleRowCount = bmRows.length ? Math.min(rows, 2 * (Math.max(...bmRows) - centreRow) + 0.55 * rows) : rows;
    const scale = Math.min(width / columns, height / (visibleRowCount * aspectRatio));
    this.#scale = [scale, scale * aspectRatio];
    const verticalMargin = height - rows * this.#scale[1];
    const top = verticalMargin > 0 ? verticalMargin / 2 : Math.min(0, Math.max(verticalMargin, height / 2 - centreRow * this.#scale[1]));
    this.#offset = [(width - columns * scale) / 2, top];
    this.render();
  }

  zoom(factor, anchor = this.cursor ? this.toScreen(this.cursor) : [this.canvas.clientWidth / 2, this.canvas.clientHeight / 2]) {
    if (this.#scale[0] * factor < 0.1 || this.#scale[0] * factor > 60) return;
    this.#scale = this.#scale.map((scale) => scale * factor);
    this.#offset = this.#offset.map((offset, axis) => anchor[axis] + (offset - anchor[axis]) * factor);
    this.render();
  }

  pan(dx, dy) {
    this.#offset = [this.#offset[0] + dx, this.#offset[1] + dy];
    this.render();
  }

  render() {
    const { canvas, context, frame, scan, layers } = this;
    canvas.width = canvas.clientWidth * devicePixelRatio;
    canvas.height = canvas.clientHeight * devicePixelRatio;
    if (!frame) return;
    context.scale(devicePixelRatio, devicePixelRatio);
    const box = [...this.#offset, scan.shape[2] * this.#scale[0], scan.shape[1] * this.#scale[1]];
    const isUnadjusted = this.brightness === 1 && this.contrast === 1;
    context.filter = isUnadjusted ? "none" : `brightness(${this.brightness}) contrast(${this.contrast})`;
    context.drawImage(frame.image, ...box);
    context.filter = "none";
    context.imageSmoothingEnabled = false;
    if (layers.lumen && frame.lumenImage) context.drawImage(frame.lumenImage, ...box);
    if (layers.interval) this.#drawInterval(frame.low, frame.high);
    for (const [index, other] of (layers.others ? frame.others : []).entries()) {
      const [style, dashes] = getGraderStyle(index);
      for (const boundary of other.lines) this.#drawPolyline(toPolyline(boundary), style, 1.6, dashes);
      this.#drawText(other.lines.length ? other.grader : `${other.grader}: the same lines`, [12, 20 + 16 * index], style);
    }
    if (layers.suggestion) this.#drawPolyline(toPolyline(frame.suggestion), getColour("suggestion"), 1.4, [2, 5]);
    if (layers.bm) this.#drawPolyline(toPolyline(frame.bm), getColour("bm"), 1.6);
    for (const [kind, [name, dashes]] of layers.csi ? Object.entries(CSI_STYLES) : []) {
      this.#drawPolyline(toPolyline(frame.csi).map((point, column) => (frame.kinds[column] === kind ? point : null)), getColour(name), 1.6, dashes);
    }
    if (layers.fovea && scan.fovea?.[0] === frame.index) this.#drawVerticalLine(scan.fovea[1], getColour("fovea"));
    this.#drawPreview();
    this.#drawScaleBar();
    // Expose the image's left, top, width and height on the canvas, for browser automation and tests.
    canvas.dataset.box = box.join(" ");
  }

  #drawPreview() {
    const { polyline = [], rangeColumns = [], controlPoints = [] } = this.preview ?? {};
    for (const points of [polyline, ...this.pendingPolylines]) this.#drawPolyline(points, "#fff", 1.6);
    for (const column of rangeColumns) this.#drawVerticalLine(column, getColour("error"));
    for (const point of controlPoints) this.#drawCircle(point, 3);
    if (this.cursor) this.#drawCircle(this.cursor, 6);
  }

  #drawCircle(point, radius) {
    const context = Object.assign(this.context, { strokeStyle: "#fff", lineWidth: 1.6 });
    context.setLineDash([]);
    context.beginPath();
    context.arc(...this.toScreen(point), radius, 0, 2 * Math.PI);
    context.stroke();
  }

  #drawScaleBar() {
    if (!this.scan.pixel_um.every(Boolean)) return;
    const [barWidth, barHeight] = this.scan.pixel_um.map((size, axis) => (200 / size) * this.#scale[axis]);
    const [x, y] = [16, this.canvas.clientHeight - 16];
    this.#drawPolyline([[x, y - barHeight], [x, y], [x + barWidth, y]].map(this.toImage), "#fff", 1.5);
    this.#drawText("200 µm", [x + 6, y - 6], "#fff");
  }

  #drawText(text, position, style) {
    const context = Object.assign(this.context, { fillStyle: style, strokeStyle: "#000", lineWidth: 3, font: "13px system-ui, sans-serif" });
    context.setLineDash([]);
    context.strokeText(text, ...position);
    context.fillText(text, ...position);
  }

  #drawVerticalLine(column, style) {
    this.#drawPolyline([[column, 0], [column, this.scan.shape[1]]], style, 1, [3, 5]);
  }

  // A null in `points` breaks the polyline.
  #drawPolyline(points, style, width, dashes = []) {
    const context = Object.assign(this.context, { strokeStyle: style, lineWidth: width });
    context.setLineDash(dashes);
    context.beginPath();
    points.forEach((point, index) => point && context[points[index - 1] ? "lineTo" : "moveTo"](...this.toScreen(point)));
    context.stroke();
  }

  #drawInterval(low, high) {
    const context = Object.assign(this.context, { fillStyle: getColour("csi"), globalAlpha: 0.2 });
    context.beginPath();
    low.forEach((top, column) => {
      if (top !== null) context.rect(...this.toScreen([column, top]), this.#scale[0], (high[column] - top) * this.#scale[1]);
    });
    context.fill();
    context.globalAlpha = 1;
  }
}
