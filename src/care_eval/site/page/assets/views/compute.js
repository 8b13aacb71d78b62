"use strict";

const UNITS = {
  nfe: { name: "nfe", plural: "Passes", axis: "Counted passes per sample (NFE)", text: count },
  flops: { name: "flops", plural: "FLOPs", axis: "FLOPs per sample", text: flopsText },
};

function computeView() {
  const board = pickBoard();
  const panel = boardPanel(board);
  if (!board.equalizers.nfe) {
    const counted = SITE.boards.find((other) => other.equalizers.nfe);
    return [panel, card(null, empty("No passes were counted for a paper's numbers, and none are looked up. ",
      counted && link("a", "compute", { board: counted.id }, "See a measured board.")))];
  }
  const [run, runControl] = pickRun(board);
  const own = entriesOf(board, run);
  const [temp, tempControl] = pickTemperature(own);
  const [metric, metricControl] = pickMetric(own);
  const [bars, barsControl] = pickBars(board);
  const entries = own.filter((entry) => isAt(entry, temp)).sort((a, b) => a.steps - b.steps);
  const budget = pickBudget(board, entries);
  const unit = unitOf(budget);
  const origin = { sources: [sourceOf(run)], words: [run.model, ...boardWords(board), tempWord(entries, temp)] };

  const costs = byStrategy(entries).map(([strategy, runs]) =>
    ({ ...points(strategy, runs), x: runs.map(({ steps }) => steps), y: runs.map(({ nfe }) => nfe) }));
  const ends = [0, entries.at(-1).steps];
  const nominal = { x: ends, y: ends, name: "One pass a step", mode: "lines", hoverinfo: "skip", line: { color: GREY, width: 1, dash: "dash" } };
  const { traces, shapes } = metricLines(board, curvesAt(run, temp), metric, (entry) => entry[unit.name], bars);
  const columns = [
    entryColumn, nfeColumn(entries), { head: "Least to most", cell: ({ nfe_range }) => nfe_range.join(" to ") },
    flopsColumn(entries), unique([metric, METRICS.get("remasks")]).map(metricColumn),
  ];
  const bought = { xaxis: axis(unit.axis, { exponentformat: "e" }), yaxis: metricAxis(metric.label, metric, entries), shapes };
  return [
    panel,
    card(["What a budget affords ", tierBadge(sourceOf(run).tier)], toolbar(runControl, tempControl, metricControl), equalizer(board, entries, metric, budget)),
    card(null, toolbar(barsControl), h("div.pair",
      h("div", h("h2", "What steps cost"), chart("Counted passes against steps", origin, [nominal, ...costs], { xaxis: axis("Steps"), yaxis: axis(UNITS.nfe.axis) }, { height: 460 })),
      h("div", h("h2", "What compute buys"), traces.length
        ? chart(`${metric.label} against ${unit.plural}`, origin, traces, bought, { height: 460 })
        : empty(lackingText(entries, metric))))),
    card("Steps against counted cost", table("Counted passes", columns, entries)),
  ];
}
