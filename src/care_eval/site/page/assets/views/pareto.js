"use strict";

// About how far the points of the chart reach from top to bottom, and the height of a label.
const PLOT_PIXELS = 280;
const LABEL_PIXELS = 16;

function paretoView() {
  const board = pickBoard();
  const panel = boardPanel(board);
  const placed = board.entries.filter(({ metrics }) => metrics.mauve && metrics.ppl);
  if (!placed.length) return [panel, card(null, empty(noParetoText(board)))];
  const [temp, tempControl] = pickTemperature(placed, { orAll: true });
  const [model, modelControl] = pickFilter("model", "Model", unique(placed.map((entry) => entry.model)));
  const [lit, litControl] = pickFilter("highlight", "Highlight", unique(byStrategy(placed).map(([name]) => methodOf(name))), "Nothing");
  const [bars, barsControl] = pickBars(board);
  const scale = chosen("scale", ["linear", "log"]);
  const scaleControl = segments("scale", METRICS.get("ppl").label, [["linear", "Linear"], ["log", "Log"]], scale);

  const shown = placed.filter((entry) => [entry.unmask_temp, null].includes(temp) && [entry.model, ""].includes(model));
  const controls = toolbar(tempControl, modelControl, litControl, barsControl, scaleControl);
  if (!shown.length) return [panel, card(null, controls, empty(`${model} was not run at unmask_temp ${temp}.`))];
  const scope = [temp !== null && "temp", model && "model"].filter(Boolean).join(" ") || "all";
  const onFront = (entry) => entry.fronts.includes(scope);
  shown.sort((a, b) => onFront(b) - onFront(a) || a.metrics.ppl.mean - b.metrics.ppl.mean);
  const traces = paretoTraces(board, shown, shown.filter(onFront), lit, bars);
  const [across, up] = ["ppl", "mauve"].map((name) => METRICS.get(name)).map(({ label, higher }) => `${label} (${higher ? "higher" : "lower"} is better)`);
  const layout = {
    xaxis: axis(across, { ...WHOLE_LOG_TICKS, type: scale, nticks: innerWidth > PHONE ? 0 : 4, fixedrange: false }),
    yaxis: axis(up, { fixedrange: false }),
    annotations: frontNames(shown, shown.filter(onFront), scale),
  };
  const origin = { sources: shown.map(sourceOf), words: [...boardWords(board), temp !== null && `temp ${temp}`, model] };
  const frontColumn = { head: "Front", terms: ["front"], cell: (entry) => onFront(entry) && "on the front" };
  const sized = isReported(board) ? "" : " A marker's area grows with its NFE, and a click on it opens its numbers. The points differ in compute.";
  return [
    panel,
    card(null,
      controls,
      chart("MAUVE against perplexity", origin, traces, layout, { height: 520, zoom: true }),
      h("p.note", help("mauve", "ppl", "front"), ` The front joins the means that no other beats in both. That is no merit by itself: a collapse has the lowest perplexity, and so is on it. Markers are filled at unmask_temp 0.${sized}`,
        " Drag a box to zoom into it; after Zoom in, dragging moves the chart.")),
    card("The points", entriesTable("The points", shown, frontColumn)),
  ];
}

function noParetoText(board) {
  if (!board.setting.evaluator && !isReported(board)) return "This chart needs MAUVE and perplexity, and this task's answers are marked instead. See the leaderboard.";
  const lacking = ["mauve", "ppl"].find((name) => !board.entries.some(({ metrics }) => metrics[name])) ?? "mauve";
  return `This chart needs MAUVE and perplexity. ${lackingText(board.entries, METRICS.get(lacking))}`;
}

function paretoTraces(board, entries, front, lit, bars) {
  const greatestNfe = Math.max(...board.entries.map((entry) => entry.nfe));
  const place = (rows, color) => {
    const [ppl, mauve] = ["ppl", "mauve"].map((name) => METRICS.get(name));
    const errors = color ? { error_x: errorBars(rows, ppl, bars, color), error_y: errorBars(rows, mauve, bars, color) } : {};
    return { x: rows.map(({ metrics }) => metrics.ppl.mean), y: rows.map(({ metrics }) => metrics.mauve.mean), ...errors };
  };
  const line = { ...place(front), name: "Pareto front", mode: "lines", hoverinfo: "skip", line: { color: "#aab2c5", width: 2, shape: "hv" } };
  // What is drawn last lies on top.
  const lines = byStrategy(entries).sort(([a], [b]) => (methodOf(a) === lit) - (methodOf(b) === lit));
  const strategies = lines.map(([strategy, own]) => {
    const { color, symbol } = own[0];
    const marker = {
      symbol, opacity: 1, line: { color, width: 2 },
      color: own.map((entry) => (entry.unmask_temp ? "white" : color)),
      size: own.map((entry) => (isShown(entry.nfe) ? Math.sqrt(36 + (260 * entry.nfe) / greatestNfe) : 11)),
    };
    const look = { cliponaxis: true, mode: "markers", marker, opacity: [methodOf(strategy), ""].includes(lit) ? 1 : 0.15 };
    return { ...points(strategy, own), ...place(own, `${color}66`), ...look };
  });
  const human = board.human.mauve && board.human.ppl && {
    ...place([{ metrics: board.human }], GREY), name: humanName(board), mode: "markers", hoverinfo: "name+x+y",
    marker: { symbol: "star", size: 26, color: "#ffd75e", line: { color: INK, width: 1 } },
  };
  return [line, human, ...strategies].filter(Boolean);
}

/** A label for each point of the front. Neighbours with one name share it, and each lies a line above the last at least. */
function frontNames(entries, front, scale) {
  const differs = (key) => unique(entries.map((entry) => entry[key])).length > 1;
  const nameOf = (entry) => [differs("model") && entry.model, entry.strategy, differs("unmask_temp") && `at ${entry.unmask_temp}`].filter(Boolean).join(" ");
  const share = (entry, name) => {
    const means = entries.map(({ metrics }) => metrics[name].mean);
    return (entry.metrics[name].mean - Math.min(...means)) / (Math.max(...means) - Math.min(...means) || 1);
  };
  const isNear = (one, other) => ["mauve", "ppl"].every((name) => Math.abs(share(one, name) - share(other, name)) < 0.04);
  const named = [];
  for (const entry of front) {
    if (!named.some((other) => nameOf(other) === nameOf(entry) && isNear(entry, other))) named.push(entry);
  }
  let top = -Infinity;
  return named.map((entry) => {
    const height = share(entry, "mauve") * PLOT_PIXELS;
    top = Math.max(top, height) + LABEL_PIXELS;
    const { ppl, mauve } = entry.metrics;
    // Nothing lies above the front or to its left, but a phone has no room on the left.
    const isOnTheLeft = innerWidth > PHONE || share(entry, "ppl") > 0.5;
    return {
      x: scale === "log" ? Math.log10(ppl.mean) : ppl.mean, y: mauve.mean, text: inert(nameOf(entry)), font: { size: 11 }, bgcolor: "#ffffffcc",
      ax: isOnTheLeft ? -20 : 20, ay: height - top, xanchor: isOnTheLeft ? "right" : "left",
      arrowhead: 0, arrowwidth: 1, arrowcolor: entry.color, standoff: 5,
    };
  });
}
