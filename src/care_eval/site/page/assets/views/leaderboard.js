"use strict";

function leaderboardView() {
  const board = pickBoard();
  const decoded = board.entries.filter((entry) => !isAutoregressive(entry));
  const rivals = decoded.length ? decoded : board.entries;
  const [metric, metricControl] = pickMetric(board.entries);
  const [model, modelControl] = pickFilter("model", "Model", unique(rivals.map((entry) => entry.model)));
  const [tier, tierControl] = pickFilter("tier", "Tier", unique(board.runs.map((run) => sourceOf(run).tier)));
  const isKept = (item) => [item.model, ""].includes(model) && [sourceOf(item).tier, ""].includes(tier);
  const narrowed = [rivals.filter(isKept), rivals].find((entries) => entries.length);
  const asked = narrowed.filter((entry) => isAt(entry, Number(state.choices.get("temp") ?? NaN)));
  const fairest = isReported(board) ? ANY : fairestLevel(asked.length ? asked : narrowed);
  const [level, levelControl] = pickLevel(rivals, fairest, true);
  const [temp, tempControl] = pickTemperature(rivals, { likely: narrowed.filter((entry) => isAtLevel(entry, level)) });
  const atTemp = decoded.filter((entry) => isAt(entry, temp));
  const ranked = atTemp.filter((entry) => isAtLevel(entry, level));
  const view = { board, level, temp, metric, warning: unequalWarning(ranked, level) };

  const results = h("div.form");
  const show = () => {
    const words = (state.choices.get("search") ?? "").toLowerCase().split(/\s+/);
    const isFound = (entry) => words.every((word) => `${entry.model} ${entry.strategy} ${sourceOf(entry).name}`.toLowerCase().includes(word));
    const shown = ranked.filter((entry) => isKept(entry) && isFound(entry));
    return fill(results, shown.length || !decoded.length ? ranking(view, ranked, shown) : noRanking(view, decoded, ranked));
  };
  const search = h("input", {
    type: "search", id: "search", placeholder: "Strategy, model or study", value: state.choices.get("search"),
    oninput: ({ target }) => { remember({ search: target.value || null }); show(); },
  });
  const runs = board.runs.filter((run) => isKept(run) && decoded.some((entry) => entry.run === run.id));
  return [
    boardPanel(board, levelControl, tempControl),
    decoded.length > 0 && h("div.opening",
      answerCard(board, runs, atTemp, level, temp),
      !isReported(board) && runs.length > 0 && curvesCard(board, runs, level, temp, metric)),
    card(`The results at ${levelText(level)}${isTuned(rivals) ? "" : ` and unmask_temp ${temp}`}`,
      toolbar(metricControl, modelControl, tierControl, field("Search", search)), show()),
  ];
}

function noRanking({ level, temp }, entries, ranked) {
  if (ranked.length) {
    const clear = h("button.small", { onclick: () => choose({ model: null, tier: null, search: null }) }, "Clear them");
    return empty(`The model, the tier and the search leave out all ${plural(ranked.length, "result")} here. `, clear);
  }
  const temps = ascending(entries.filter((entry) => isAtLevel(entry, level)).map((entry) => entry.unmask_temp));
  return empty(`Nothing was run at ${levelText(level)} and unmask_temp ${temp}. That compute has results at unmask_temp ${listed(temps.map(String))}.`);
}

const isPlaced = (entry, level, metric) => metric.name in entry.metrics && statusAt(entry, level) !== "missed";

/** The rows are sorted, and have no places: by one metric, a collapse or a trade-off would come first. */
function ranking(view, ranked, shown) {
  const { board, level, temp, metric, warning } = view;
  const { compare, sortable } = sorting(metric, level);
  const human = Object.keys(board.human).length > 0 ? [{ metrics: board.human }] : [];
  const references = [...human, ...board.entries.filter(isAutoregressive)];
  const rows = [...references, ...shown.toSorted(compare)];
  const measured = !isReported(board);
  const ifJudged = (label) => (row) => !references.includes(row) && label(row, level, metric);
  const columns = [
    sortable("name", { ...entryColumn, cell: (row) => (row.id ? entryLabel(row) : h("b", term(humanName(board), meaningOf("human")))) }),
    measured && [conclusionColumn(ifJudged(conclusionLabel)), sortable("nfe", nfeColumn(rows, level)), flopsColumn(rows)],
    sortable(metric.name, metricColumn(metric)), intervalColumn(rows, metric, board.human[metric.name]),
    measured && verdictColumn(metric, ifJudged(verdictLabel)),
    qualityMetricsOf(board.entries).filter((own) => own !== metric).map((own) => sortable(own.name, metricColumn(own))),
  ];
  const meaning = measured ? ` Values are means ± one standard error. A strategy is tested only against its own study's baseline. ${CORRECTION}` : "";
  return [
    Boolean(warning) && h("p.warning", warning),
    table("Leaderboard", columns, rows, (row) => references.includes(row) && "reference"),
    unique(board.runs.flatMap((run) => unmetAt(run, level, temp, ranked)).map(({ strategy }) => strategy))
      .map((strategy) => h("p.note", `Not listed: ${strategy}, where it cannot meet this budget.`)),
    h("div.foot",
      h("p.note", { role: "status" }, `${shown.length} of this board's ${plural(board.entries.length, "result")}. The order of one metric names no winner.${meaning}`),
      h("button", { id: "export", onclick: () => exportCsv(view, rows, ranked) }, "Export CSV")),
    doubtNotes(rows),
  ];
}

/** A metric's heading chooses it, and sorts by it. A second press reverses the order. */
function sorting(metric, level) {
  const byMerit = (a, b) => merit(b, metric) - merit(a, metric) || 0;
  const others = {
    name: (a, b) => a.model.localeCompare(b.model) || a.strategy.localeCompare(b.strategy) || a.steps - b.steps,
    nfe: (a, b) => a.nfe - b.nfe || byMerit(a, b),
  };
  const key = chosen("sort", Object.keys(others), { fallback: metric.name });
  const reversed = state.choices.has("reversed");
  const lacks = (entry) => key === metric.name && !isPlaced(entry, level, metric);
  const falls = (key === metric.name && metric.higher !== false) !== reversed;
  const sortable = (own, column) => {
    const choice = own in others ? { sort: own } : { sort: null, metric: own };
    const apply = () => choose({ ...choice, reversed: own === key && !reversed ? "" : null });
    return { ...column, sort: { key: own, apply, direction: own === key && (falls ? "descending" : "ascending") } };
  };
  return { sortable, compare: (a, b) => lacks(a) - lacks(b) || (others[key] ?? byMerit)(a, b) * (reversed ? -1 : 1) };
}
