"use strict";

function stochasticityView() {
  const board = pickBoard();
  const panel = boardPanel(board);
  const [run, runControl] = pickRun(board);
  const own = entriesOf(board, run);
  if (isTuned(own)) {
    return [panel, card(null, toolbar(runControl), empty("This study was tuned: each strategy ran only at the unmask_temp that suited it, so there is no sweep. Its figure “tuning” has the trials."))];
  }
  const at = (level) => own.filter((entry) => isAtLevel(entry, level));
  const tempsAt = (level) => ascending(at(level).map((entry) => entry.unmask_temp));
  const fairest = fairestLevel(own);
  // How many lines have all of the run's temperatures.
  const temps = ascending(own.map((entry) => entry.unmask_temp));
  const whole = (level) => byStrategy(at(level)).filter(([, line]) => unique(line.map((entry) => entry.unmask_temp)).length === temps.length).length;
  const swept = most(levelsOf(own).toReversed(), whole, (each) => tempsAt(each).length, (each) => each === fairest && !isReported(board), (each) => at(each).length);
  const [level, levelControl] = pickLevel(own, swept ?? ANY);
  const entries = at(level);
  const [metric, metricControl] = pickMetric(own);
  const [temp, tempControl] = pickTemperature(entries);
  const [bars, barsControl] = pickBars(board);
  const controls = toolbar(runControl, levelControl, metricControl, tempControl, barsControl);
  if (!entries.some((entry) => metric.name in entry.metrics)) return [panel, card(null, controls, empty(lackingText(entries, metric)))];

  const { traces, shapes } = metricLines(board, byStrategy(entries), metric, (entry) => entry.unmask_temp, bars);
  const cursor = { type: "line", x0: temp, x1: temp, yref: "paper", y0: 0, y1: 1, layer: "below", line: { color: "#e3ebff", width: 18 } };
  const layout = { xaxis: axis("unmask_temp", { tickvals: tempsAt(level) }), yaxis: metricAxis(metric.label, metric, entries), shapes: [cursor, ...shapes] };
  const origin = { sources: [sourceOf(run)], words: [run.model, ...boardWords(board), level] };
  const warning = unequalWarning(entries.filter((entry) => entry.unmask_temp === temp), level);
  const isFuller = whole(swept) > whole(level) || tempsAt(swept).length > tempsAt(level).length;
  return [
    panel,
    card(null, controls,
      tempsAt(level).length < 2 && h("p.warning", `At ${levelText(level)} only unmask_temp ${temp} was run, so this shows nothing of what noise does.`),
      isFuller && h("p.note", "More temperatures were run at ", link("a", "stochasticity", { level: swept, budget: null }, levelText(swept)), "."),
      h("div.pair",
        h("div", h("h2", `${metric.label} over unmask_temp`), chart(`${metric.label} against unmask_temp`, origin, traces, layout, { height: 440 })),
        h("div.form", h("h2", `At unmask_temp ${temp}`), standings(entries.filter((entry) => entry.unmask_temp === temp), level, metric), Boolean(warning) && h("p.warning", warning)))),
    card([`${metric.label} at ${levelText(level)} `, tierBadge(sourceOf(run).tier)],
      byTemperature("The sweep", entries, (entry) => number(entry, estimateLabel(entry.metrics[metric.name], metric), 0)),
      doubtNotes(entries)),
    card(`Each strategy's lead over the baseline in ${metric.label}, at ${levelText(level)}`, gaps(board, entries, level, metric)),
    card([`What explains ${metric.label} `, help("eta")], effects(board, run, metric)),
  ];
}

function standings(entries, level, metric) {
  const rows = entries.filter((entry) => metric.name in entry.metrics).sort((a, b) => merit(b, metric) - merit(a, metric));
  if (!rows.length) return empty(lackingText(entries, metric));
  const columns = [
    { head: "Strategy", kind: "text", cell: (entry) => strategyLabel(entry) },
    rows[0].cells.length > 0 && conclusionColumn((entry) => conclusionLabel(entry, level)), nfeColumn(rows, level), metricColumn(metric), intervalColumn(rows, metric),
  ];
  return table("Standings at this temperature", columns, rows);
}

/** A row for each strategy, and a column for each temperature. */
function byTemperature(label, entries, cell, what = "") {
  const column = (temp) => ({
    head: `${what}unmask_temp ${temp}`,
    cell: ([, own]) => own.filter((entry) => entry.unmask_temp === temp).map(cell)[0] ?? NONE,
  });
  const temps = ascending(entries.map((entry) => entry.unmask_temp));
  return table(label, [{ head: "Strategy", kind: "text", cell: ([name, own]) => strategyLabel(own[0], name) }, temps.map(column)], byStrategy(entries));
}

function gaps(board, entries, level, metric) {
  const testOf = (entry) => testAt(entry, level, metric);
  const tested = entries.filter((entry) => isShown(testOf(entry)?.gap));
  if (isReported(board)) return empty("A paper's numbers come without samples, so no gap can be tested.");
  if (!tested.length) return empty(untestedText(entries, level, metric));
  const widest = Math.max(...tested.map((entry) => Math.abs(testOf(entry).gap))) || 1;
  const cell = (entry) => {
    const test = testOf(entry);
    const conclusion = conclusionAt(entry, level);
    return h("div.heat", { style: { background: `rgb(91 101 124 / ${(0.2 * Math.abs(test.gap)) / widest})` } },
      conclusion && conclusionBadge(conclusion),
      isTested(test) && h("span.error", `${test.verdict} in ${metric.label}`),
      h("span", number(entry, estimateLabel({ mean: leadOf(test, metric).lead, se: test.se, unit: test.unit }, metric), 0)));
  };
  const unequal = unique(tested.filter((entry) => conclusionAt(entry, level)?.equal_compute === false).map((entry) => entry.strategy));
  return [
    byTemperature("Leads over the baseline", tested, cell, "Lead at "),
    unequal.length > 0 && h("p.warning", `Not at equal compute: ${listed(unequal)}.`),
    h("p.note", `A lead is ${metric.higher === false ? "the baseline minus the strategy" : "the strategy minus the baseline"}`,
      metric.higher === null ? ". " : ", so a win is above zero. ",
      `The conclusion weighs all metrics, and a win or a loss is the strategy's in this one. ${CORRECTION} `, help("conclusion", "verdict")),
  ];
}

function effects(board, run, metric) {
  const all = SITE.effects.filter((effect) => effect.run === run.id && effect.metric === metric.name);
  if (!sourceOf(run).is_own) return empty(`Only a study has an analysis of variance, and these are ${isReported(board) ? "a paper's numbers" : "a submission's"}.`);
  if (!all.length) {
    const explained = unique(SITE.effects.filter((effect) => effect.run === run.id).map((effect) => METRICS.get(effect.metric)?.label ?? effect.metric));
    return empty(explained.length
      ? `This study has an analysis of variance only of ${listed(explained)}.`
      : "This study has no analysis of variance. One needs two seeds, and a factor with two values that were run in every combination.");
  }
  const within = (grid) => all.filter((effect) => effect.grid === grid);
  const grids = unique(all.map((effect) => effect.grid));
  const factorsOf = (each) => listed(within(each).map(({ effect }) => effect).filter((effect) => !effect.includes("×")));
  // A grid that has no name has a number, which tells a reader nothing unless two have the same factors.
  const needsName = (each) => !/^\d/.test(each) || grids.some((other) => other !== each && factorsOf(other) === factorsOf(each));
  const textOf = (each) => `the runs over ${factorsOf(each)}${needsName(each) ? ` (grid ${each})` : ""}`;
  const grid = chosen("grid", grids, { fallback: most(grids, (each) => within(each).length), textOf });
  const share = (value) => (isShown(value) ? meter(value, `${(100 * value).toFixed(1)}%`) : NONE);
  const columns = [
    { head: "Effect", kind: "text", cell: ({ effect }) => effect },
    { head: "Share of all variance (η²)", kind: "plot", cell: ({ eta2 }) => share(eta2) },
    { head: "Partial η²", kind: "plot", cell: ({ partial_eta2 }) => share(partial_eta2) },
    { head: "p, repeated measures", cell: ({ p_repeated }) => (isShown(p_repeated) ? pValue(p_repeated) : NONE) },
  ];
  return [
    grids.length > 1 && toolbar(select("grid", "Part of the study", grids.map((each) => [each, capitalised(textOf(each))]), grid)),
    table("Effect sizes", columns, within(grid).sort((a, b) => b.eta2 - a.eta2)),
    h("p.note", `This is about all of ${textOf(grid)}, whatever compute is chosen above.`),
  ];
}
