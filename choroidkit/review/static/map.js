// A volume's thickness map, with the ETDRS grid, the drawn segments and the suggested frame.

import { getColour, getElement } from "./panels.js";

const RING_RADII_MM = [0.5, 1.5, 3];

export function renderMap(scan, image, frameIndex) {
  getElement("volume").hidden = !scan.map;
  if (!scan.map) return;
  const { lines: frameEnds, drawn: drawnSegments, range, helpful: suggestedIndex, sides } = scan.map;
  const frameCount = scan.shape[0];
  Object.assign(getElement("frame-slider"), { max: frameCount - 1, value: frameIndex });
  getElement("frame-label").textContent = `Frame ${frameIndex} (0 to ${frameCount - 1})`;
  getElement("colour-bar-min").textContent = range[0];
  getElement("colour-bar-max").textContent = `${range[1]} ${scan.pixel_um[1] ? "µm" : "px"}`;
  getElement("suggested-frame").hidden = suggestedIndex === null;
  getElement("suggested-frame").firstChild.textContent = `A stroke helps most on frame ${suggestedIndex} `;

  const size = getElement("map").width;
  const context = getElement("map").getContext("2d");
  context.reset();
  context.drawImage(image, 0, 0, size, size);
  const getPointOnFrame = (index, fraction) =>
    frameEnds[index][0].map((start, axis) => (start + fraction * (frameEnds[index][1][axis] - start)) * size);
  const strokePath = (style, width, buildPath, dashes = []) => {
    context.beginPath();
    buildPath();
    context.setLineDash(dashes);
    Object.assign(context, { strokeStyle: "#000a", lineWidth: width + 2 }).stroke();
    Object.assign(context, { strokeStyle: style, lineWidth: width }).stroke();
  };
  const addFrameSegment = (index, start = 0, end = 1) => {
    context.moveTo(...getPointOnFrame(index, start));
    context.lineTo(...getPointOnFrame(index, end));
  };
  if (scan.fovea) strokePath("#fff", 2, () => addEtdrsGrid(context, getPointOnFrame(scan.fovea[0], scan.fovea[1] / scan.shape[2]), scan.map, size));
  if (suggestedIndex !== null) strokePath(getColour("fovea"), 3, () => addFrameSegment(suggestedIndex), [10, 8]);
  strokePath("#fff", 2, () => addFrameSegment(frameIndex));
  strokePath(getColour("drawn"), 4, () => drawnSegments.forEach((segment) => addFrameSegment(...segment)));
  sides.forEach((name, quadrant) => {
    const [x, y] = [1, 0].map((axis) => size * (0.5 + 0.46 * (axis ? Math.cos : Math.sin)((-quadrant * Math.PI) / 2)));
    Object.assign(context, { font: "bold 22px system-ui", textAlign: "center", textBaseline: "middle", fillStyle: "#fff" });
    context.setLineDash([]);
    Object.assign(context, { strokeStyle: "#000", lineWidth: 4 }).strokeText(name[0].toUpperCase(), x, y);
    context.fillText(name[0].toUpperCase(), x, y);
  });
}

// Add the grid to the current path, or only a small ring at the fovea if the pixel size is unknown.
function addEtdrsGrid(context, [x, y], { per_mm, sides }, size) {
  const radii = per_mm ? RING_RADII_MM.map((mm) => mm * per_mm * size) : [8];
  for (const radius of radii) {
    context.moveTo(x + radius, y);
    context.arc(x, y, radius, 0, 2 * Math.PI);
  }
  for (const [signX, signY] of sides.length ? [[1, 1], [1, -1], [-1, 1], [-1, -1]] : []) {
    const getDiagonalPoint = (radius) => [x + signX * radius * Math.SQRT1_2, y + signY * radius * Math.SQRT1_2];
    context.moveTo(...getDiagonalPoint(radii[0]));
    context.lineTo(...getDiagonalPoint(radii[2]));
  }
}

// `x` and `y` are fractions of the map's width and height.
export function findNearestFrame(scan, [x, y]) {
  const distances = scan.map.lines.map(([[ax, ay], [bx, by]]) => Math.abs((bx - ax) * (y - ay) - (by - ay) * (x - ax)));
  return distances.indexOf(Math.min(...distances));
}
