// Charts, by Plotly, which is loaded when the first is drawn. Every chart has its numbers in a table too.
"use strict";

const INK = "#16203a";
const GREY = "#5b657c";
// Plotly would write the 40 of a log axis as a small 4.
const WHOLE_LOG_TICKS = { minorloglabels: "complete", exponentformat: "none" };
let plotly;

/** Plotly reads tags and links in any text that it is given. */
function inert(text) {
  return String(text).replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
}

function axis(title, further = {}) {
  return { title: { text: title, standoff: 8 }, automargin: true, fixedrange: true, zeroline: false, gridcolor: "#e9ecf3", ...further };
}

/** As in a study's figures, perplexities that lie far apart get a logarithmic axis. One collapse would flatten the rest. */
function metricAxis(title, metric, entries, further = {}) {
  const means = entries.map(({ metrics }) => metrics[metric.name]?.mean).filter(isShown);
  const spread = Math.max(...means) / Math.min(...means);
  // "D2" puts ticks at 1, 2 and 5 of each decade.
  if (metric.name === "ppl" && spread > 4) return axis(title, { ...WHOLE_LOG_TICKS, type: "log", dtick: spread > 50 ? 1 : "D2", ...further });
  return axis(title, { rangemode: metric.within[0] === 0 ? "nonnegative" : "normal", ...further });
}

/**
 * The names and tiers of `origin.sources` stand on the chart itself, so that a saved one keeps them; `origin.words` go
 * into its file's name. A click on a point opens its samples.
 */
function chart(label, origin, traces, layout, { height = 400, zoom = false } = {}) {
  // On a phone the legend takes a line for each trace.
  const legendLines = traces.filter(({ showlegend }) => showlegend !== false).length;
  const shown = innerWidth <= PHONE ? height - 80 + 20 * legendLines : height;
  const canvas = h("div.chart", { role: "img", "aria-label": label, style: { height: `${shown}px` } });
  const names = unique(origin.sources.map(({ name }) => name));
  const credit = [...(names.length < 3 ? names : []), ...unique(origin.sources.map(({ tier }) => tier))];
  const whole = {
    font: { family: getComputedStyle(document.body).fontFamily, size: 12, color: INK },
    margin: { l: 8, r: 8, t: 26, b: 8 },
    hovermode: "closest",
    hoverlabel: { bgcolor: "white", align: "left", font: { color: INK } },
    dragmode: zoom && restingDrag(),
    showlegend: true,
    legend: { orientation: "h", yref: "container", y: 0, yanchor: "bottom", itemclick: false, itemdoubleclick: false },
    ...layout,
    annotations: [...(layout.annotations ?? []), {
      text: inert(credit.join(", ")), font: { color: GREY, size: 11 }, showarrow: false,
      xref: "paper", yref: "paper", x: 1, y: 1, xanchor: "right", yanchor: "bottom",
    }],
  };
  plotly ??= loadScript("assets/plotly.min.js", "Plotly");
  plotly.then(async (library) => {
    if (!canvas.isConnected) return;
    await library.newPlot(canvas, traces, whole, { displayModeBar: false, responsive: true, showTips: false });
    if (!canvas.isConnected) return;
    canvas.on("plotly_click", ({ points: [{ customdata }] }) => ENTRIES.has(customdata) && openReader(ENTRIES.get(customdata)));
    canvas.dataset.drawn = "";
  }, (error) => fill(canvas, empty(error.message)));
  const save = async () => {
    const image = await (await plotly).toImage(canvas, { format: "svg", width: 800, height, imageDataOnly: true });
    download(fileName(origin.sources, [...origin.words, label], "svg"), image, "image/svg+xml");
  };
  return h("figure", canvas,
    h("div.buttons", zoom && zoomButtons(canvas), h("button.small.save", { onclick: save, "aria-label": `Save as SVG: ${label}` }, "Save as SVG")));
}

function releaseCharts() {
  document.querySelectorAll(".chart[data-drawn]").forEach((canvas) => Plotly.purge(canvas));
}

/** The two ends of an estimate's bar, within the values that the metric can have. */
function barEnds({ mean, se, low, high }, metric, bars) {
  if (bars === "ci") return [low ?? mean, high ?? mean];
  const [least, greatest] = metric.within;
  return [Math.max(mean - se, Math.min(least ?? -Infinity, mean)), Math.min(mean + se, Math.max(greatest ?? Infinity, mean))];
}

function errorBars(rows, metric, bars, color) {
  const reach = (end) => rows.map(({ metrics: { [metric.name]: own } }) => Math.abs(barEnds(own, metric, bars)[end] - own.mean));
  return { type: "data", symmetric: false, arrayminus: reach(0), array: reach(1), color, thickness: 1, width: 2 };
}

function hoverText(entry) {
  const numbers = metricsOf([entry]).slice(0, 4).map((metric) => {
    const estimate = entry.metrics[metric.name];
    return `${metric.label} ${meanText(estimate, metric)}${estimate.doubt ? " † inconsistent in the paper" : ""}`;
  });
  const about = [`${entry.model} (${sourceOf(entry).tier})`, `${computeText(entry)}, unmask_temp ${entry.unmask_temp}`];
  const costs = [isShown(entry.nfe) && `NFE ${count(entry.nfe)}`, isShown(entry.flops) && `${flopsText(entry.flops)} FLOPs`].filter(Boolean);
  return [entry.strategy, ...about, ...costs, ...numbers].map(inert).join("<br>");
}

/** One line's entries as points. */
function points(name, entries, { color, symbol, dash } = entries[0]) {
  return {
    name: inert(name), customdata: entries.map(({ id }) => id), hovertext: entries.map(hoverText), hoverinfo: "text",
    marker: { color, symbol, size: 9 }, line: { color, dash, width: 2 }, mode: "lines+markers", cliponaxis: false,
  };
}

/** A run's curves at one temperature, as its study has them: each a name, its entries and its look. */
function curvesAt(run, temp) {
  const curves = run.curves.map(({ strategy, restriction, entries: ids }) => {
    const entries = ids.map((id) => ENTRIES.get(id));
    // The entries along a dial may each have a colour.
    const { color, symbol } = entries.find(({ line }) => line === strategy) ?? entries[0];
    return restriction ? [`${strategy} ${restriction}`, entries, { color, symbol: `${symbol}-open`, dash: "dash" }] : [strategy, entries, { color, symbol }];
  });
  return curves.filter(([, entries]) => isAt(entries[0], temp));
}

/** Each of the `lines`, a name with its entries and any look, as `metric` over `x(entry)`, and the human reference across them. */
function metricLines(board, lines, metric, x, bars, yaxis = "y") {
  const traces = lines.flatMap(([name, entries, look = entries[0]]) => {
    const own = entries.filter((entry) => metric.name in entry.metrics && isShown(x(entry))).sort((a, b) => x(a) - x(b));
    if (!own.length) return [];
    const y = own.map(({ metrics }) => metrics[metric.name].mean);
    return { ...points(name, own, look), x: own.map(x), y, yaxis, error_y: errorBars(own, metric, bars, look.color) };
  });
  const human = board.human[metric.name];
  if (!human) return { traces, shapes: [] };
  const across = { xref: "paper", x0: 0, x1: 1, yref: yaxis, layer: "below" };
  const [y0, y1] = barEnds(human, metric, bars);
  const shapes = [
    { ...across, type: "rect", y0, y1, fillcolor: GREY, opacity: 0.12, line: { width: 0 } },
    { ...across, type: "line", y0: human.mean, y1: human.mean, line: { color: GREY, width: 1.5, dash: "dot" }, name: humanName(board), showlegend: true },
  ];
  return { traces, shapes };
}
