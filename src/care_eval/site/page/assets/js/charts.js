// Charts, by Plotly, which is loaded when the first is drawn. Every chart has its numbers in a table too.
"use strict";

const INK = "#16203a";
const GREY = "#5b657c";
let plotly;

/** Plotly reads tags and links in any text that it is given. */
function inert(text) {
  return String(text).replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
}

function axis(title, further = {}) {
  return { title: { text: title, standoff: 8 }, automargin: true, fixedrange: true, zeroline: false, gridcolor: "#e9ecf3", ...further };
}

/** `tiers` stand on the chart itself, so that a downloaded one keeps them. A click on a point opens its samples. */
function chart(label, tiers, traces, layout, height = 400) {
  // On a phone the legend takes a line for each trace.
  const shown = innerWidth < 600 ? 340 + 20 * traces.length : height;
  const canvas = h("div.chart", { role: "img", "aria-label": label, style: { height: `${shown}px` } });
  const whole = {
    font: { family: getComputedStyle(document.body).fontFamily, size: 12, color: INK },
    margin: { l: 8, r: 8, t: 26, b: 8 },
    hovermode: "closest",
    hoverlabel: { bgcolor: "white", align: "left", font: { color: INK } },
    dragmode: false,
    showlegend: true,
    legend: { orientation: "h", yref: "container", y: 0, yanchor: "bottom", itemclick: false, itemdoubleclick: false },
    annotations: [{
      text: unique(tiers).join(", "), font: { color: GREY, size: 11 }, showarrow: false,
      xref: "paper", yref: "paper", x: 1, y: 1, xanchor: "right", yanchor: "bottom",
    }],
    ...layout,
  };
  plotly ??= loadScript("assets/plotly.min.js", "Plotly");
  plotly.then(async (library) => {
    if (!canvas.isConnected) return;
    await library.newPlot(canvas, traces, whole, { displayModeBar: false, responsive: true });
    if (!canvas.isConnected) return;
    canvas.on("plotly_click", ({ points: [{ customdata }] }) => ENTRIES.has(customdata) && openReader(ENTRIES.get(customdata)));
    canvas.dataset.drawn = "";
  }, (error) => fill(canvas, h("p.empty", error.message)));
  const save = async () => (await plotly).downloadImage(canvas, { format: "svg", filename: "chart", width: 800, height });
  return h("figure", canvas, h("button.small.save", { onclick: save, "aria-label": `Save as SVG: ${label}` }, "Save as SVG"));
}

function releaseCharts() {
  document.querySelectorAll(".chart[data-drawn]").forEach((canvas) => Plotly.purge(canvas));
}

/** How far an estimate's bar reaches to each side. */
function reach(estimate, bars) {
  if (bars === "se") return estimate.se;
  return isShown(estimate.high) ? estimate.high - estimate.mean : null;
}

function errorBars(estimates, bars, color) {
  return { type: "data", array: estimates.map((estimate) => reach(estimate, bars)), color, thickness: 1, width: 2 };
}

function hoverText(entry) {
  const numbers = metricsOf([entry]).slice(0, 4).map((metric) => {
    const estimate = entry.metrics[metric.name];
    return `${metric.label} ${meanText(estimate, metric)}${estimate.doubt ? " † inconsistent in the paper" : ""}`;
  });
  const about = [`${entry.model} (${sourceOf(entry).tier})`, `${computeText(entry)}, unmask_temp ${entry.unmask_temp}`];
  return [entry.strategy, ...about, ...(isShown(entry.nfe) ? [`NFE ${count(entry.nfe)}`] : []), ...numbers].map(inert).join("<br>");
}

/** One strategy's entries as points. */
function points(strategy, entries) {
  const { color, symbol } = STRATEGIES.get(strategy);
  return {
    name: inert(strategy), customdata: entries.map(({ id }) => id), hovertext: entries.map(hoverText), hoverinfo: "text",
    marker: { color, symbol, size: 9 }, line: { color, width: 2 }, mode: "lines+markers", cliponaxis: false,
  };
}

/** A line per strategy of `metric` over `x(entry)`, and the human reference across them. */
function metricLines(board, entries, metric, x, bars) {
  const having = entries.filter((entry) => metric.name in entry.metrics).sort((a, b) => x(a) - x(b));
  const traces = byStrategy(having).map(([strategy, own]) => {
    const estimates = own.map((entry) => entry.metrics[metric.name]);
    const error_y = errorBars(estimates, bars, STRATEGIES.get(strategy).color);
    return { ...points(strategy, own), x: own.map(x), y: estimates.map(({ mean }) => mean), error_y };
  });
  const human = board.human[metric.name];
  if (!human) return { traces, shapes: [] };
  const across = { xref: "paper", x0: 0, x1: 1, layer: "below" };
  const half = reach(human, bars) ?? 0;
  const shapes = [
    { ...across, type: "rect", y0: human.mean - half, y1: human.mean + half, fillcolor: GREY, opacity: 0.12, line: { width: 0 } },
    { ...across, type: "line", y0: human.mean, y1: human.mean, line: { color: GREY, width: 1.5, dash: "dot" }, name: humanName(board), showlegend: true },
  ];
  return { traces, shapes };
}
