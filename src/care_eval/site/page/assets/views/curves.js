// Beside the leaderboard's conclusions: each method's quality against its cost, as in its study's figure of curves.
"use strict";

/** No metric is safe alone, so the chosen one stands above a second that a collapse moves the other way. */
function curveMetrics(entries, metric) {
  const second = METRICS.get(metric.name === "ppl" ? "mauve" : "ppl");
  return metricsOf(entries).includes(second) ? [metric, second] : [metric];
}

/** It is logarithmic. Passes are marked at their powers of two, if there are enough of these. */
function costAxis(entries, unit) {
  const costs = entries.map((entry) => entry[unit.name]);
  if (unit === UNITS.flops) return axis(unit.axis, { ...WHOLE_LOG_TICKS, type: "log", exponentformat: "e" });
  const tickvals = Array.from({ length: 20 }, (_, power) => 2 ** power);
  return axis(unit.axis, { ...WHOLE_LOG_TICKS, type: "log", ...(Math.max(...costs) > 4 * Math.min(...costs) && { tickvals }) });
}

function curvesCard(board, runs, level, temp, metric) {
  const [run, runControl] = pickRun(board, runs);
  const curves = curvesAt(run, temp);
  const entries = curves.flatMap(([, own]) => own);
  const head = h("div.head", h("h2", "Each method's curve", help("curve")), runs.length > 1 && runControl);
  if (!entries.length) return h("section.card.curves", head, empty(`${run.model} was not run at unmask_temp ${temp}.`));
  if (!metricsOf(entries).includes(metric)) return h("section.card.curves", head, empty(lackingText(entries, metric)));

  const { unit: limited, amount } = LEVELS.get(level) ?? {};
  const unit = limited === "flops" && unitsOf(entries).includes(UNITS.flops) ? UNITS.flops : UNITS[run.cost];
  const metrics = curveMetrics(entries, metric);
  const [upper, lower] = metrics.map((own, place) => metricLines(board, curves, own, (entry) => entry[unit.name], "se", ["y", "y2"][place]));
  const unlisted = (parts = []) => parts.map((part) => ({ ...part, showlegend: false }));
  const budget = { type: "line", x0: amount, x1: amount, yref: "paper", y0: 0, y1: 1, layer: "below", line: { color: "#e3ebff", width: 14 } };
  const layout = {
    xaxis: { ...costAxis(entries, unit), anchor: lower ? "y2" : "y" },
    yaxis: metricAxis(metric.label + arrow(metric), metric, entries, { domain: lower ? [0.53, 1] : [0, 1] }),
    ...(lower && { yaxis2: metricAxis(metrics[1].label + arrow(metrics[1]), metrics[1], entries, { domain: [0, 0.47] }) }),
    shapes: [...(limited === unit.name ? [budget] : []), ...upper.shapes, ...unlisted(lower?.shapes)],
  };
  const origin = { sources: [sourceOf(run)], words: [run.model, ...boardWords(board), tempWord(entries, temp)] };
  const label = `${listed(metrics.map((own) => own.label))} against ${unit.plural}`;
  return h("section.card.curves", head, chart(label, origin, [...upper.traces, ...unlisted(lower?.traces)], layout, { height: 400 + 10 * curves.length }));
}
