// Curve geometry. A polyline is an array of [column, row]; a boundary has a row or null for each column.

// The radius of a drag on each side of the pointer, as a fraction of the scan's width.
const DRAG_RADIUS_FRACTION = 0.07;

// Return a polyline with one point per column, by monotone cubic interpolation of `points`.
// `getRowShift(x)` is the view's vertical shift of column x, so that the curve is smooth on screen.
export function interpolatePoints(points, getRowShift) {
  const rowByColumn = new Map(points.map(([x, y]) => [Math.floor(x) + 0.5, y - getRowShift(x)]));
  const knots = [...rowByColumn].sort(([a], [b]) => a - b);
  const secants = knots.slice(1).map(([x, y], index) => (y - knots[index][1]) / (x - knots[index][0]));
  const tangents = knots.map((_, index) => {
    const [before, after] = [secants[index - 1] ?? secants[index], secants[index] ?? secants[index - 1]];
    return before * after > 0 ? (2 * before * after) / (before + after) : 0;
  });
  const polyline = [];
  secants.forEach((secant, index) => {
    const [[start, row], [end]] = knots.slice(index, index + 2);
    for (let x = start; x < end; x++) {
      const t = (x - start) / (end - start);
      const cubicTerm = (1 - t) * ((tangents[index] - secant) * (1 - t) - (tangents[index + 1] - secant) * t);
      polyline.push([x, row + (x - start) * (secant + cubicTerm)]);
    }
  });
  return [...polyline, ...knots.slice(-1)].map(([x, y]) => [x, y + getRowShift(x)]);
}

// Return the contiguous segment of `boundary` around `centreX`, shifted by `rowOffset` with a cosine falloff.
export function displaceSegment(boundary, centreX, rowOffset) {
  const radius = DRAG_RADIUS_FRACTION * boundary.length;
  const isInSegment = (column) => (boundary[column] ?? null) !== null && Math.abs(column + 0.5 - centreX) < radius;
  let column = Math.floor(centreX);
  while (isInSegment(column - 1)) column--;
  const points = [];
  for (; isInSegment(column); column++) {
    const weight = (1 + Math.cos((Math.PI * (column + 0.5 - centreX)) / radius)) / 2;
    points.push([column + 0.5, boundary[column] + rowOffset * weight]);
  }
  return points;
}

// A null row becomes a null point.
export const toPolyline = (boundary) => boundary.map((row, column) => (row === null ? null : [column + 0.5, row]));
