// Exporting a ranking, unrounded, with its conclusions, its verdicts, its warnings and its conditions in every row.
"use strict";

/** As `as_csv` in report/tables.py: what a spreadsheet would take for a formula gets an apostrophe. */
function csvField(value) {
  if (typeof value !== "string") return value ?? "";
  const inert = value.replace(/\r\n?/g, "\n").replace(/(^|[;\t\n])(?=[\s"]*[=+\-@＝＋－＠])/g, "$1'");
  return `"${inert.replaceAll('"', '""')}"`;
}

function metricFields(board, row, level, metric) {
  const { mean, se, low, high, up_to, doubt, seeds, unit } = row.metrics[metric.name] ?? {};
  const fields = isReported(board) ? { up_to, inconsistency: doubt } : { se, ci_low: low, ci_high: high, seeds, unit };
  if (!isReported(board) && (metric.judged || board.entries.some((entry) => testAt(entry, level, metric)))) {
    const test = (row.id && testAt(row, level, metric)) || {};
    const { verdict, p, p_holm, size, gap, more_samples, across_templates, notes } = test;
    const { lead, low, high } = leadOf(test, metric);
    Object.assign(fields, {
      verdict: isTested(test) ? verdict : null, p, p_holm, size, baseline: isTested(test) ? test.baseline : null, equal_compute: isTested(test) ? conclusionAt(row, level)?.equal_compute : null,
      lead, lead_ci_low: low, lead_ci_high: high,
      gap_of: isShown(gap) ? `${test.baseline} minus ${row.strategy}` : null, gap, gap_ci_low: test.ci_low, gap_ci_high: test.ci_high, more_samples, across_templates, notes,
    });
  }
  return [[metric.name, mean], ...Object.entries(fields).map(([suffix, value]) => [`${metric.name}_${suffix}`, value])];
}

function entryFields(row, level) {
  const { model, strategy = "human", steps, dial, unmask_temp, nfe, flops } = row;
  const [source, judged] = row.id ? [sourceOf(row), judgedLevel(row, level)] : [];
  const { conclusion, sentence, free_at } = (row.id && conclusionAt(row, level)) ?? {};
  return {
    tier: source?.tier, source: source?.name, model, strategy, conclusion, sentence, free_at, steps, dial, levels: row.levels?.join(", "), unmask_temp, nfe, flops,
    seeds: row.cells?.length || null, judged_at: judged, status: (judged && statusAt(row, judged)) ?? (row.saturated ? "saturated" : null),
    cautions: row.id && runWarnings(RUNS.get(row.run)).join(" "),
  };
}

/** A rank is among all of `ranked`, and in the main metric whatever sorts the rows, since perplexity would reward a collapse. */
function exportCsv({ board, level, temp, metric, warning }, rows, ranked) {
  const metrics = metricsOf(rows);
  const first = METRICS.get(board.entries.some((entry) => "score" in entry.metrics) ? "score" : "mauve");
  const placed = ranked.filter((entry) => isPlaced(entry, level, first));
  const rankOf = (row) => (placed.includes(row) ? 1 + placed.filter((other) => merit(other, first) > merit(row, first)).length : null);
  const records = rows.map((row) => ({
    rank: rankOf(row), ranked_by: first.name, warning, ...entryFields(row, level),
    ...Object.fromEntries(metrics.flatMap((own) => metricFields(board, row, level, own))), ...board.setting,
    ...(isShown(row.token_temp) && { token_temp: row.token_temp }),
  }));
  const lines = [Object.keys(records[0]), ...records.map(Object.values)].map((row) => row.map(csvField).join(","));
  const words = [...boardWords(board), "leaderboard", level === ANY ? "any compute" : level, tempWord(ranked, temp), metric.name];
  download(fileName(board.runs.map(sourceOf), words, "csv"), `${lines.join("\n")}\n`, "text/csv");
}
