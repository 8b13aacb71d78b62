"use strict";

function computeView() {
  const [board, panel] = pickBoard();
  if (!board.equalizer) {
    const counted = SITE.boards.find((other) => other.equalizer);
    return [panel, card(null, h("p.empty", "No passes were counted for a paper's numbers, and none are looked up. ",
      counted && h("a", { href: address("compute", { board: counted.id }) }, "See a measured board.")))];
  }
  const [run, runControl] = pickRun(board);
  const own = board.entries.filter((entry) => entry.run === run.id);
  const [temp, tempControl] = pickTemperature(own);
  const [metric, metricControl] = pickMetric(own);
  const [bars, barsControl] = pickBars(board);
  const entries = own.filter((entry) => isAt(entry, temp)).sort((a, b) => a.steps - b.steps);
  const tiers = [sourceOf(run).tier];

  const costs = byStrategy(entries).map(([strategy, runs]) =>
    ({ ...points(strategy, runs), x: runs.map(({ steps }) => steps), y: runs.map(({ nfe }) => nfe) }));
  const ends = [0, entries.at(-1).steps];
  const nominal = { x: ends, y: ends, name: "One pass a step", mode: "lines", hoverinfo: "skip", line: { color: GREY, width: 1, dash: "dash" } };
  const passes = "Counted passes per sample (NFE)";
  const { traces, shapes } = metricLines(board, entries, metric, ({ nfe }) => nfe, bars);
  const columns = [
    entryColumn, nfeColumn,
    { head: "Least to most", cell: ({ nfe_range }) => nfe_range.join(" to ") },
    ...unique([metric, METRICS.get("remasks")]).map(metricColumn), samplesColumn,
  ];
  return [
    panel,
    card(["Budget equalizer ", tierBadge(tiers[0])], toolbar(runControl, tempControl, metricControl), equalizer(board, entries, metric)),
    card(null, toolbar(barsControl), h("div.pair",
      h("div", h("h2", "What steps cost"), chart("Counted passes against nominal steps", tiers, [nominal, ...costs], { xaxis: axis("Nominal steps"), yaxis: axis(passes) }, 460)),
      h("div", h("h2", "What passes buy"), chart(`${metric.label} against counted passes`, tiers, traces, { xaxis: axis(passes), yaxis: axis(metric.label), shapes }, 460)))),
    card("Nominal steps against counted passes", table("Counted passes", columns, entries)),
  ];
}

function equalizer(board, entries, metric) {
  const { budgets } = board.equalizer;
  const series = byStrategy(entries).map(([, own]) => board.equalizer.series.find(([id]) => own.includes(ENTRIES.get(id))));
  const matchedAt = (budget) => series.filter(([, afforded]) => afforded[budgets.indexOf(budget)]?.[1] === "matched").length;
  const declared = ascending(entries.flatMap((entry) => entry.budgets.map(({ budget }) => budget)));
  const first = chosen("budget", budgets, most(declared.length ? declared : budgets, matchedAt));
  const results = h("div");
  const reading = h("output.budget", { for: "budget" });
  const slider = h("input", {
    type: "range", id: "budget", min: 0, max: budgets.length - 1, value: budgets.indexOf(first),
    oninput: show, onchange: () => remember({ budget: budgets[slider.value] }),
  });

  function show() {
    const budget = budgets[slider.value];
    slider.ariaValueText = reading.textContent = `${budget} passes`;
    const rows = series.map(([cheapest, afforded]) => {
      const [id, status, estimate] = afforded[slider.value] ?? [];
      return { cheapest: ENTRIES.get(cheapest), entry: ENTRIES.get(id), status, estimate };
    });
    fill(results, table("What each strategy affords", equalizerColumns(board, budget, metric), rows));
  }

  show();
  const tested = declared.length ? ` Verdicts stand at the budgets that were run for the purpose: ${declared.join(", ")}.` : "";
  return [
    h("div.slider", field("Budget per sample", slider), reading),
    results,
    h("p.note", "Each row is the costliest run that was made within the budget. Matched is within 5% or one pass of it, and " +
      `saturated cannot spend more. An estimate lies on the line between two counted runs, and was not run.${tested}`),
  ];
}

function equalizerColumns(board, budget, metric) {
  const ifRun = (cell) => (row) => (row.entry ? cell(row.entry, row) : NONE);
  const spent = ({ entry, cheapest }) => (entry
    ? meter(entry.nfe / budget, count(entry.nfe), STRATEGIES.get(entry.strategy).color)
    : h("span.muted", `cheapest run: ${count(cheapest.nfe)}`));
  return [
    { head: "Strategy", kind: "text", cell: ({ cheapest }) => strategyLabel(cheapest.strategy) },
    { head: "Steps", cell: ifRun((entry) => h("b", count(entry.steps))) },
    { head: "Passes spent", kind: "plot", cell: spent },
    { head: "Status", cell: ({ status }) => h(status === "matched" ? "span.badge.win" : "span.badge", status ?? "no run fits") },
    { head: "Estimate at the budget", cell: ({ estimate }) => (isShown(estimate) ? `≈ ${estimate} steps` : NONE) },
    { ...metricColumn(metric), cell: ifRun(metricColumn(metric).cell) },
    { head: "Against none", cell: ifRun((entry) => verdictLabel(testAt(entry, { amount: budget, budgeted: true }, metric, board))) },
    { ...samplesColumn, cell: ({ entry }) => entry && samplesColumn.cell(entry) },
  ];
}
