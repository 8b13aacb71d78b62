"use strict";

function leaderboardView() {
  const [board, panel] = pickBoard();
  const rivals = board.entries.filter((entry) => !isAutoregressive(entry));
  const [temp, tempControl] = pickTemperature(rivals.length ? rivals : board.entries);
  const [level, levelControl] = pickFilter("level", "Compute", levelsOf(rivals), "Any");
  const [model, modelControl] = pickFilter("model", "Model", unique(board.runs.map((run) => run.model)));
  const [tier, tierControl] = pickFilter("tier", "Tier", unique(board.runs.map((run) => sourceOf(run).tier)));
  const ranked = rivals.filter((entry) => isAt(entry, temp) && (!level || entry.levels.includes(level)));
  const results = h("div");
  const show = () => {
    const words = (state.choices.get("search") ?? "").toLowerCase().split(/\s+/);
    const passes = (entry) => [entry.model, ""].includes(model) && [sourceOf(entry).tier, ""].includes(tier) &&
      words.every((word) => `${entry.model} ${entry.strategy} ${sourceOf(entry).name}`.toLowerCase().includes(word));
    return fill(results, ranking(board, ranked, passes, level));
  };
  const search = h("input", {
    type: "search", id: "search", placeholder: "Strategy, model or source", value: state.choices.get("search"),
    oninput: ({ target }) => { remember({ search: target.value || null }); show(); },
  });
  return [panel, card(null, toolbar(tempControl, levelControl, modelControl, tierControl, field("Search", search)), show())];
}

/** Ranks are among all of `ranked`, so that a filter changes none. */
function ranking(board, ranked, passes, level) {
  const [metric] = pickMetric(board.entries);
  const merit = (entry) => (entry.metrics[metric.name]?.mean ?? NaN) * (metric.higher === false ? -1 : 1);
  const rankOf = (entry) => (Number.isNaN(merit(entry)) ? Infinity : 1 + ranked.filter((other) => merit(other) > merit(entry)).length);
  const ranks = new Map(ranked.map((entry) => [entry, rankOf(entry)]));
  const { compare, sortable } = sorting(metric, ranks);
  const shown = ranked.filter(passes).sort(compare);
  if (!shown.length && !board.entries.every(isAutoregressive)) return h("p.empty", { role: "status" }, "No result passes these filters.");

  const human = Object.keys(board.human).length > 0 ? [{ metrics: board.human }] : [];
  const references = [...human, ...board.entries.filter(isAutoregressive)];
  const rows = [...references, ...shown];
  const measured = !isReported(board);
  const verdicts = { head: "Against none", cell: (row) => row.id && verdictLabel(testAt(row, LEVELS.get(level), metric, board)) };
  const columns = [
    { head: "#", kind: "rank", cell: (row) => (Number.isFinite(ranks.get(row)) && metric.higher !== null ? String(ranks.get(row)) : "") },
    sortable("name", { ...entryColumn, cell: (row) => (row.id ? entryLabel(row) : h("b", humanName(board))) }),
    measured && sortable("nfe", nfeColumn),
    unique([...qualityMetricsOf(board.entries), metric]).map((own) => [
      sortable(own.name, metricColumn(own)),
      own === metric && [intervalColumn(rows, metric, board.human[metric.name]), measured && Boolean(level) && verdicts],
    ]),
    measured && samplesColumn,
  ].flat(3).filter(Boolean);
  const fairness = LEVELS.get(level)?.budgeted ? "" : " These rows differ in compute: choose an NFE budget, or see the compute audit.";
  const meaning = measured ? ` Values are means ± one standard error, and a rank is no verdict.${fairness}` : "";
  return [
    table("Leaderboard", columns, rows, (row) => references.includes(row) && "reference"),
    h("div.foot",
      h("p.note", { role: "status" }, `${shown.length} of this board's ${plural(board.entries.length, "result")}, by ${metric.label}.${meaning}`),
      h("button", { id: "export", onclick: () => exportCsv(board, rows.filter((row) => row.id)) }, "Export CSV")),
    doubtNotes(rows),
  ];
}

/** A metric's heading ranks by it, best first; the others only sort. A second press reverses the order. */
function sorting(metric, ranks) {
  const byRank = (a, b) => ranks.get(a) - ranks.get(b) || 0;
  const others = {
    name: (a, b) => a.model.localeCompare(b.model) || a.strategy.localeCompare(b.strategy) || a.steps - b.steps,
    nfe: (a, b) => a.nfe - b.nfe || byRank(a, b),
  };
  const key = chosen("sort", Object.keys(others), metric.name);
  const reversed = state.choices.has("reversed");
  const lacks = (entry) => key === metric.name && ranks.get(entry) === Infinity;
  const falls = (key === metric.name && metric.higher !== false) !== reversed;
  const sortable = (own, column) => {
    const choice = own in others ? { sort: own } : { sort: null, metric: own };
    const apply = () => choose({ ...choice, reversed: own === key && !reversed ? "" : null });
    return { ...column, sort: { key: own, apply, direction: own === key && (falls ? "descending" : "ascending") } };
  };
  return { sortable, compare: (a, b) => lacks(a) - lacks(b) || (others[key] ?? byRank)(a, b) * (reversed ? -1 : 1) };
}
