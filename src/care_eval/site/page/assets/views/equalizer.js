// The compute audit's first card: each strategy's costliest run within a budget.
"use strict";

const unitOf = (budget) => (inFlops(budget) ? UNITS.flops : UNITS.nfe);
const unitsOf = (entries) => Object.values(UNITS).filter(({ name }) => entries.some((entry) => isShown(entry[name])));
/** Pairs of a budget that was run for the purpose, and its level. */
const searchedBudgets = (entries) => new Map(levelsOf(entries).filter(isBudget).map((level) => [LEVELS.get(level).amount, level]));

/** Why a typed budget cannot be shown; "" if it can. */
function budgetFault(text, entries) {
  const budget = /^\s*[\d.]+(e\+?\d+)?\s*$/i.test(text) ? Number(text) : NaN;
  if (!Number.isInteger(budget) || budget < 1) return "Write a whole number of passes, as in 128, or FLOPs, as in 3e14.";
  return unitsOf(entries).includes(unitOf(budget)) ? "" : `A number from ${flopsText(SITE.min_flops)} on stands for FLOPs, and these runs have none counted.`;
}

/** The address's budget; else the compute that was chosen in another view, where steps stand for the baseline's passes. */
function pickBudget(board, entries) {
  const asked = state.choices.get("budget");
  if (isShown(asked) && !budgetFault(asked, entries)) return Number(asked);
  const level = chosen("level", [...levelsOf(board.entries), ANY], { fallback: null });
  const { amount, budgeted } = LEVELS.get(level) ?? {};
  const baseline = entries.find((entry) => isBaseline(entry) && entry.levels.includes(level));
  const fairest = LEVELS.get(fairestLevel(entries));
  let budget = fairest.budgeted ? fairest.amount : fullestStop(board, entries, UNITS.nfe);
  if (budgeted && unitsOf(entries).includes(unitOf(amount))) budget = amount;
  else if (baseline) budget = Math.ceil(baseline.nfe);
  if (isShown(asked)) notice("budget", asked, budgetText(budget));
  return budget;
}

function affordedRows(board, entries, budget) {
  const { budgets, series } = board.equalizers[unitOf(budget).name];
  const place = budgets.findLastIndex((own) => own <= budget);
  const cheapestOfEach = byStrategy(entries).flatMap(([, runs]) => runs.filter(({ id }) => id in series));
  return cheapestOfEach.map((cheapest) => {
    const [id, status, estimate] = series[cheapest.id][place] ?? [];
    return { cheapest, entry: ENTRIES.get(id), status, estimate, estimatedAt: budgets[place] };
  });
}

/** The budget that the most strategies match. */
function fullestStop(board, entries, unit) {
  const searched = [...searchedBudgets(entries).keys()].filter((budget) => unitOf(budget) === unit);
  return most(searched.length ? searched : board.equalizers[unit.name].stops, (budget) => affordedRows(board, entries, budget).filter(({ status }) => status === "matched").length);
}

function equalizer(board, entries, metric, first) {
  const unit = unitOf(first);
  const { stops } = board.equalizers[unit.name];
  const searched = searchedBudgets(entries);
  const changes = (budget) => ({ budget, ...(searched.has(budget) && { level: searched.get(budget) }) });
  const results = h("div");
  const slider = h("input", {
    type: "range", id: "budget", min: 0, max: stops.length - 1, "aria-label": "Budget per sample",
    oninput: () => show(stops[slider.value]), onchange: () => remember(changes(stops[slider.value])),
  });
  const box = h("input", { type: "text", id: "budget-typed", autocomplete: "off", spellcheck: "false", onchange: enter });
  const [fault, complain] = faultOf(box);

  function enter() {
    const problem = budgetFault(box.value, entries);
    complain(problem);
    // Drawing anew would swallow the click that ended the typing.
    if (!problem && unitOf(Number(box.value)) === unit) {
      remember(changes(Number(box.value)));
      show(Number(box.value));
    } else if (!problem) setTimeout(choose, 0, changes(Number(box.value)));
  }

  function show(budget) {
    slider.value = Math.max(0, stops.findLastIndex((stop) => stop <= budget));
    slider.ariaValueText = budgetText(budget);
    box.value = inFlops(budget) ? budget.toExponential().replace("+", "") : budget;
    complain("");
    fill(results, table("What each strategy affords", equalizerColumns(budget, searched.get(budget), metric), affordedRows(board, entries, budget)));
  }

  show(first);
  const units = unitsOf(entries).map((own) => [own.name, own.plural]);
  const tested = searched.size
    ? `Conclusions stand at the budgets that were run for the purpose: ${listed([...searched.keys()].map(budgetText))}. ${CORRECTION}`
    : "There are no conclusions here, since no budget was run for the purpose: care-eval run --nfe does that, or nfe_sweep in a submission's config.";
  return [
    h("div.slider",
      units.length > 1 && segments("unit", "Counted in", units, unit.name, (name) => changes(fullestStop(board, entries, UNITS[name]))),
      field(`Budget in ${unit.plural.replace("Passes", "passes")}`, box, unit.name), slider, fault),
    results,
    h("p.note", `Each row is the costliest run that was made within the budget. An estimate lies on the line between two counted runs, and was not run. ${tested}`),
  ];
}

/** `level` is there if the budget was run for the purpose. */
function equalizerColumns(budget, level, metric) {
  const { name, plural: head, text } = unitOf(budget);
  const ifRun = (cell) => (row) => (row.entry ? cell(row.entry) : NONE);
  const spent = ({ entry, cheapest }) => (entry
    ? meter(entry[name] / budget, text(entry[name]), entry.color)
    : h("span.muted", `cheapest run: ${text(cheapest[name])}`));
  const estimated = ({ estimate, estimatedAt }) => (isShown(estimate) ? `≈ ${estimate} steps${estimatedAt === budget ? "" : ` at ${text(estimatedAt)}`}` : NONE);
  const conclusion = (entry) => (entry.levels.includes(level) ? conclusionLabel(entry, level) : h("span.error", "not run for this budget"));
  return [
    { head: "Strategy", kind: "entry", terms: ["strategy"], cell: ({ cheapest, entry }) => h("div.named", strategyLabel(entry ?? cheapest), entry && readerButton(entry)) },
    { head: "Steps", cell: ifRun((entry) => [h("b", count(entry.steps)), entry.dial && h("span.error", entry.dial)]) },
    { head: `${head} spent`, kind: "plot", cell: spent },
    { head: "Status", terms: ["status"], cell: ({ status }) => h(status === "matched" ? "span.badge.matched" : "span.badge", status ?? "no run fits") },
    { head: "Estimate", cell: estimated },
    conclusionColumn(ifRun(conclusion)),
    { ...metricColumn(metric), cell: ifRun(metricColumn(metric).cell) },
    verdictColumn(metric, ifRun((entry) => entry.levels.includes(level) && verdictLabel(entry, level, metric))),
  ];
}
