"use strict";

function paretoView() {
  const [board, panel] = pickBoard();
  const placed = board.entries.filter(({ metrics }) => metrics.mauve && metrics.ppl);
  if (!placed.length) return [panel, card(null, h("p.empty", "No result on this board has both MAUVE and perplexity."))];
  const [temp, tempControl] = pickTemperature(placed, true);
  const [model, modelControl] = pickFilter("model", "Model", unique(placed.map((entry) => entry.model)));
  const [lit, litControl] = pickFilter("strategy", "Highlight", byStrategy(placed).map(([name]) => name), "Nothing");
  const [bars, barsControl] = pickBars(board);
  const scale = chosen("scale", ["linear", "log"]);
  const scaleControl = segments("scale", METRICS.get("ppl").label, [["linear", "Linear"], ["log", "Log"]], scale);

  const shown = placed.filter((entry) => [entry.unmask_temp, null].includes(temp) && [entry.model, ""].includes(model));
  const scope = [temp !== null && "temp", model && "model"].filter(Boolean).join(" ") || "all";
  const onFront = (entry) => entry.fronts.includes(scope);
  shown.sort((a, b) => onFront(b) - onFront(a) || a.metrics.ppl.mean - b.metrics.ppl.mean);
  const traces = paretoTraces(board, shown, shown.filter(onFront), lit, bars);
  const [across, up] = ["ppl", "mauve"].map((name) => METRICS.get(name)).map(({ label, higher }) => `${label} (${higher ? "higher" : "lower"} is better)`);
  const layout = { xaxis: axis(across, { type: scale }), yaxis: axis(up) };
  const frontColumn = { head: "Front", cell: (entry) => onFront(entry) && h("span.badge.win", "on the front") };
  const sized = isReported(board) ? "" : " A marker's area grows with its NFE, and a click on it opens its samples.";
  return [
    panel,
    card(null,
      toolbar(tempControl, modelControl, litControl, barsControl, scaleControl),
      chart("MAUVE against perplexity", shown.map((entry) => sourceOf(entry).tier), traces, layout, 520),
      h("p.note", `The front joins the means that no other beats in both. Markers are filled at unmask_temp 0.${sized}`)),
    card("The points", entriesTable("The points", shown, frontColumn)),
  ];
}

function paretoTraces(board, entries, front, lit, bars) {
  const greatestNfe = Math.max(...board.entries.map((entry) => entry.nfe));
  const namesModels = innerWidth >= 600 && unique(entries.map(({ model }) => model)).length > 1;
  const place = (rows, color) => {
    const [ppl, mauve] = ["ppl", "mauve"].map((name) => rows.map(({ metrics }) => metrics[name]));
    const errors = color ? { error_x: errorBars(ppl, bars, color), error_y: errorBars(mauve, bars, color) } : {};
    return { x: ppl.map(({ mean }) => mean), y: mauve.map(({ mean }) => mean), ...errors };
  };
  const line = { ...place(front), name: "Pareto front", mode: "lines", hoverinfo: "skip", line: { color: "#aab2c5", width: 2, shape: "hv" } };
  const strategies = byStrategy(entries).map(([strategy, own]) => {
    const { color, symbol } = STRATEGIES.get(strategy);
    const marker = {
      symbol, opacity: 1, line: { color, width: 2 },
      color: own.map((entry) => (entry.unmask_temp ? "white" : color)),
      size: own.map((entry) => (isShown(entry.nfe) ? Math.sqrt(36 + (260 * entry.nfe) / greatestNfe) : 11)),
    };
    const text = own.map((entry) => (namesModels && front.includes(entry) ? inert(entry.model) : ""));
    // Nothing lies above the front or to its left.
    const textposition = own.map((entry) => (entry === front.at(-1) ? "top right" : "top left"));
    const look = { mode: "markers+text", marker, text, textposition, opacity: [strategy, ""].includes(lit) ? 1 : 0.15 };
    return { ...points(strategy, own), ...place(own, `${color}66`), ...look };
  });
  const human = board.human.mauve && board.human.ppl && {
    ...place([{ metrics: board.human }], GREY), name: humanName(board), mode: "markers", hoverinfo: "name+x+y",
    marker: { symbol: "star", size: 17, color: "#ffd75e", line: { color: INK, width: 1 } },
  };
  return [line, ...strategies, human].filter(Boolean);
}
