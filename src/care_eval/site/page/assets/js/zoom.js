// Zooming a chart by buttons, which a keyboard and a finger can use too.
"use strict";

const AXES = ["xaxis", "yaxis"];

/** A mouse drags a box to zoom into. A finger must be able to scroll past the chart, until it is zoomed. */
function restingDrag() {
  return matchMedia("(pointer: fine)").matches && "zoom";
}

/** The point in view that has the most others near it, since the middle of a chart is often empty. */
function mostCrowded({ data, layout }) {
  // The range of a log axis is in powers of ten.
  const onAxes = (...values) => values.map((value, side) => (layout[AXES[side]].type === "log" ? Math.log10(value) : value));
  const ranges = AXES.map((name) => layout[name].range);
  const middle = ranges.map(([low, high]) => (low + high) / 2);
  const isNear = (one, other, share) => ranges.every(([low, high], side) => Math.abs(one[side] - other[side]) <= share * (high - low));
  const inView = data.flatMap(({ x, y }) => x.map((own, place) => onAxes(own, y[place]))).filter((point) => isNear(point, middle, 0.5));
  return most(inView, (point) => inView.filter((other) => isNear(point, other, 0.1)).length) ?? middle;
}

function zoomButtons(canvas) {
  // The fixed point stays where it is on the screen.
  const scaled = (factor) => {
    const fixedPoint = mostCrowded(canvas);
    return Object.fromEntries(AXES.map((name, side) =>
      [`${name}.range`, canvas.layout[name].range.map((end) => fixedPoint[side] + factor * (end - fixedPoint[side]))]));
  };
  const changes = {
    "Zoom in": () => ({ ...scaled(0.5), dragmode: "pan" }),
    "Zoom out": () => scaled(2),
    "Show all": () => ({ "xaxis.autorange": true, "yaxis.autorange": true, dragmode: restingDrag() }),
  };
  return Object.entries(changes).map(([text, change]) =>
    h("button.small", { onclick: () => "drawn" in canvas.dataset && Plotly.relayout(canvas, change()) }, text));
}
