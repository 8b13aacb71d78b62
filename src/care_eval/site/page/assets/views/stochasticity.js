"use strict";

function stochasticityView() {
  const [board, panel] = pickBoard();
  const [run, runControl] = pickRun(board);
  const own = board.entries.filter((entry) => entry.run === run.id);
  const at = (level) => own.filter((entry) => !level || entry.levels.includes(level));
  const levels = levelsOf(own);
  const level = chosen("level", levels, most(levels.toReversed(), (each) => at(each).length));
  const levelControl = levels.length > 0 && select("level", "Compute", levels.map((each) => [each, each]), level);
  const entries = at(level);
  const [metric, metricControl] = pickMetric(entries);
  const [temp, tempControl] = pickTemperature(entries);
  const [bars, barsControl] = pickBars(board);
  const temps = ascending(entries.map((entry) => entry.unmask_temp));

  const { traces, shapes } = metricLines(board, entries, metric, (entry) => entry.unmask_temp, bars);
  const cursor = { type: "line", x0: temp, x1: temp, yref: "paper", y0: 0, y1: 1, layer: "below", line: { color: "#e3ebff", width: 18 } };
  const layout = { xaxis: axis("unmask_temp", { tickvals: temps }), yaxis: axis(metric.label), shapes: [cursor, ...shapes] };
  const rows = byStrategy(entries).map(([strategy, swept]) => ({ label: strategyLabel(strategy), entries: swept }));
  return [
    panel,
    card(null,
      toolbar(runControl, levelControl, metricControl, tempControl, barsControl),
      h("div.pair",
        h("div", h("h2", `${metric.label} over unmask_temp`), chart(`${metric.label} against unmask_temp`, [sourceOf(run).tier], traces, layout, 440)),
        h("div", h("h2", `At unmask_temp ${temp}`), standings(board, entries.filter((entry) => entry.unmask_temp === temp), metric)))),
    card([`${metric.label} by strategy and unmask_temp `, tierBadge(sourceOf(run).tier)],
      byTemperature("The sweep", rows, (entry) => number(entry, estimateLabel(entry.metrics[metric.name], metric), 0)),
      doubtNotes(entries)),
    gapCard(run, own, metric),
    effectsCard(run, metric),
  ];
}

function standings(board, entries, metric) {
  const mean = (entry) => entry.metrics[metric.name].mean * (metric.higher === false ? 1 : -1);
  const rows = entries.filter((entry) => metric.name in entry.metrics).sort((a, b) => mean(a) - mean(b));
  const columns = [
    { head: "Strategy", kind: "text", cell: (entry) => strategyLabel(entry.strategy) },
    !isReported(board) && nfeColumn,
    metricColumn(metric),
    intervalColumn(rows, metric),
  ];
  return table("Standings at this temperature", columns.filter(Boolean), rows);
}

/** A column for each temperature among the rows' `entries`. */
function byTemperature(label, rows, cell) {
  const temps = ascending(rows.flatMap(({ entries }) => entries.map((entry) => entry.unmask_temp)));
  const column = (temp) => ({
    head: `unmask_temp ${temp}`,
    cell: ({ entries }) => entries.filter((entry) => entry.unmask_temp === temp).map(cell)[0] ?? NONE,
  });
  return table(label, [{ head: "Strategy", kind: "text", cell: (row) => row.label }, ...temps.map(column)], rows);
}

function gapCard(run, entries, metric) {
  const tested = entries.filter((entry) => isShown(entry.contrasts[metric.name]?.gap));
  if (!tested.length) return null;
  const widest = Math.max(...tested.map((entry) => Math.abs(entry.contrasts[metric.name].gap))) || 1;
  const rows = byStrategy(tested).flatMap(([strategy, own]) => ascending(own.map((entry) => entry.steps)).map((steps) => ({
    label: [strategyLabel(strategy), " ", h("span.muted.unbroken", plural(steps, "step"))],
    entries: own.filter((entry) => entry.steps === steps),
  })));
  const cell = (entry) => {
    const test = entry.contrasts[metric.name];
    const hue = test.gap > 0 === metric.higher ? "213 94 0" : "0 114 178";
    return h("div.heat", { style: { background: `rgb(${hue} / ${(0.4 * Math.abs(test.gap)) / widest})` } },
      test.verdict !== "inconclusive" && h(`span.badge.${test.verdict}`, test.verdict),
      h("span", number(entry, estimateLabel({ mean: test.gap, se: test.se, unit: test.unit }, metric), 0)));
  };
  return card([`The gap in ${metric.label}: none minus the strategy `, tierBadge(sourceOf(run).tier)],
    byTemperature("Gaps to none", rows, cell),
    h("p.note", "At equal steps, which is not equal compute. Orange is where none is ahead. A win or a loss is the strategy's, by a paired t test with Holm's correction; the rest is inconclusive."));
}

function effectsCard(run, metric) {
  const all = SITE.effects.filter((effect) => effect.run === run.id && effect.metric === metric.name);
  if (!all.length) return null;
  const within = (grid) => all.filter((effect) => effect.grid === grid);
  const grids = unique(all.map((effect) => effect.grid));
  const grid = chosen("grid", grids, most(grids, (each) => within(each).length));
  const share = (value) => (isShown(value) ? meter(value, `${(100 * value).toFixed(1)}%`) : NONE);
  const columns = [
    { head: "Effect", kind: "text", cell: ({ effect }) => effect },
    { head: "Share of all variance (η²)", kind: "plot", cell: ({ eta2 }) => share(eta2) },
    { head: "Partial η²", kind: "plot", cell: ({ partial_eta2 }) => share(partial_eta2) },
    { head: "p, repeated measures", cell: ({ p_repeated }) => (isShown(p_repeated) ? pValue(p_repeated) : NONE) },
  ];
  return card([`What explains ${metric.label} `, tierBadge(sourceOf(run).tier)],
    grids.length > 1 && toolbar(select("grid", "Grid of the ANOVA", grids.map((each) => [each, each]), grid)),
    table("Effect sizes", columns, within(grid).sort((a, b) => b.eta2 - a.eta2)));
}
