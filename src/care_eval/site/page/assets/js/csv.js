// Exporting entries, unrounded and each with its tier and conditions.
"use strict";

/** As `as_csv` in report/tables.py: what a spreadsheet would take for a formula gets an apostrophe. */
function csvField(value) {
  if (typeof value !== "string") return value ?? "";
  const inert = value.replace(/\r\n?/g, "\n").replace(/(^|[;\t\n])(?=[\s"]*[=+\-@＝＋－＠])/g, "$1'");
  return `"${inert.replaceAll('"', '""')}"`;
}

function exportCsv(board, entries) {
  const metrics = metricsOf(entries);
  const records = entries.map((entry) => {
    const { model, strategy, steps, unmask_temp, nfe } = entry;
    const record = { model, strategy, steps, levels: entry.levels.join(", "), unmask_temp, nfe, seeds: entry.cells.length || null };
    for (const { name } of metrics) {
      const { mean, se, low, high, up_to, doubt, seeds, unit } = entry.metrics[name] ?? {};
      const further = isReported(board) ? { up_to, inconsistency: doubt } : { se, ci_low: low, ci_high: high, seeds, unit };
      record[name] = mean;
      for (const [suffix, value] of Object.entries(further)) record[`${name}_${suffix}`] = value;
    }
    return { tier: sourceOf(entry).tier, source: sourceOf(entry).name, ...record, ...board.setting };
  });
  const lines = [Object.keys(records[0]), ...records.map(Object.values)].map((row) => row.map(csvField).join(","));
  download("leaderboard.csv", lines.join("\n") + "\n", "text/csv");
}
