// Finding an entry's conclusion and tests against its baseline, and saying what they are worth. Nothing is decided here.
"use strict";

const ANY = "any";
const NO_BASELINE = "no baseline was run beside it";
const SIZES = { equivalent: "equivalent: too small to matter", matters: "the gap matters", unclear: "the gap may matter" };
/** How each conclusion opens a heading, in the order in which they are shown. */
const CONCLUSIONS = {
  better: "Better than the baseline:", "trade-off": "A trade-off, and no win:", worse: "Worse than the baseline:",
  equivalent: "Equivalent to the baseline:", open: "Still open:", void: "Void, so nothing follows:",
};
const CORRECTION = "Holm's correction runs over the whole study. care-eval compare corrects only over the pairs that it is given, so it can be surer.";

const testsOf = (entry) => [entry.contrasts, ...entry.budgets.map(({ tests }) => tests)].flatMap(Object.values);
/** A baseline may have settings, such as the blocks that all others have too. */
const BASELINES = new Set([...ENTRIES.values()].flatMap((entry) => testsOf(entry).map(({ baseline }) => `${entry.run} ${baseline}`)));
const isBaseline = (entry) => entry.strategy === "none" || BASELINES.has(`${entry.run} ${entry.strategy}`);
const isTested = (test) => isShown(test?.p_holm);
const isAtLevel = (entry, level) => level === ANY || entry.levels.includes(level);

/** What an entry spent of a budget that it was run for. */
function budgetOf(entry, level) {
  const { amount, budgeted } = entry.amounts[level] ?? {};
  return budgeted ? entry.budgets.find(({ budget }) => budget === amount) : undefined;
}

/** At ANY compute an entry is judged at one of its own levels, a budget if it has one. */
function judgedLevel(entry, level) {
  return level === ANY ? most(entry.levels, (own) => entry.amounts[own].budgeted) : level;
}

/** By metric, the tests of the baseline minus this entry. */
function testsAt(entry, level) {
  const own = judgedLevel(entry, level);
  if (!entry.amounts[own]) return {};
  return (entry.amounts[own].budgeted ? budgetOf(entry, own)?.tests : entry.contrasts) ?? {};
}

const testAt = (entry, level, metric) => testsAt(entry, level)[metric.name];

/** Against the baseline at that level, and at another if only that one costs the same. */
function conclusionsAt(entry, level) {
  return RUNS.get(entry.run).conclusions.filter((each) => each.entry === entry.id && each.level === judgedLevel(entry, level));
}

/** That of the pair which `testAt` tests. */
function conclusionAt(entry, level) {
  return most(conclusionsAt(entry, level), (each) => each.same_level);
}

/** The level at which the most strategies came to a conclusion at equal compute. */
function fairestLevel(entries) {
  const at = (level) => entries.filter((entry) => entry.levels.includes(level));
  const strategies = (own) => unique(own.map((entry) => entry.strategy)).length;
  const fair = (level) => strategies(at(level).filter((entry) => conclusionsAt(entry, level).some((each) => each.equal_compute && each.word !== "void")));
  const spent = (level) => at(level).every((entry) => !entry.saturated && budgetOf(entry, level)?.status !== "saturated");
  const isBudget = (level) => LEVELS.get(level).budgeted && strategies(at(level)) > 1;
  return most(levelsOf(entries).toReversed(), isBudget, fair, spent, (level) => strategies(at(level))) ?? ANY;
}

function conclusionBadge({ word, sentence }) {
  return explaining(`button.badge.${word}`, { title: sentence }, sentence, word);
}

function conclusionLabel(entry, level) {
  const found = conclusionAt(entry, level);
  if (!found) return h("span.error", isBaseline(entry) ? "the baseline" : NO_BASELINE);
  const unequal = !found.equal_compute || Object.values(testsAt(entry, level)).some((test) => isTested(test) && !test.equal);
  return [
    conclusionBadge(found), unequal && [" ", h("span.badge.caution", "unequal compute")],
    level === ANY && h("span.error", `at ${levelText(found.level)}`),
    Boolean(found.free_at) && h("span.error", `but see ${found.baseline} at ${found.free_at}`),
  ];
}

/** A test's own notes are shown where they say why there is none. What they say of a tested pair, its conclusion says. */
function verdictDetails(test) {
  const more = isShown(test.more_samples) && `${test.more_samples.toLocaleString("en")} more samples would settle it`;
  const parts = isTested(test) ? [`Holm's p ${pValue(test.p_holm)} by ${test.unit}`, SIZES[test.size], more] : [test.notes];
  return [...parts, test.across_templates && `across prompt templates: ${test.across_templates}`].filter(Boolean).join("; ");
}

/** Why an entry has no test at a level that it was run at. */
function untestedReason(entry, metric) {
  if (isBaseline(entry)) return "the baseline";
  if (!metric.judged) return `${metric.label} is not tested`;
  return conclusionsAt(entry, ANY).length ? "no test against this baseline" : NO_BASELINE;
}

function untestedText(entries, level, metric) {
  const others = entries.filter((entry) => !isBaseline(entry));
  if (!others.length) return "Only the baseline was run here.";
  if (!entries.some((entry) => metric.name in entry.metrics)) return lackingText(entries, metric);
  const reasons = others.flatMap((entry) => notesIn(testAt(entry, level, metric)?.notes || untestedReason(entry, metric)));
  return `${capitalised(unique(reasons).join("; "))}.`;
}

/** It has no colour, since a collapse wins in perplexity. */
function verdictLabel(entry, level, metric) {
  const test = testAt(entry, level, metric);
  if (!isTested(test)) return h("span.error", (test && verdictDetails(test)) || (!isBaseline(entry) && untestedReason(entry, metric)));
  return [test.verdict, h("span.error", verdictDetails(test))];
}

/** What keeps these entries from being at equal compute; "" if nothing does. */
function unequalWarning(entries, level, metric) {
  const passes = entries.map((entry) => entry.nfe).filter(isShown);
  if (!passes.length) return entries.length ? "Nobody counted these rows' passes, so they may differ in compute." : "";
  const { amount, budgeted } = LEVELS.get(level) ?? {};
  const [least, greatest] = [Math.min(...passes), Math.max(...passes)];
  const tests = entries.filter((entry) => !isBaseline(entry)).map((entry) => testAt(entry, level, metric));
  const even = entries.length < 2 || (level === ANY ? least === greatest : tests.every((test) => test?.equal));
  const spread = least < greatest ? `They spend ${count(least)} to ${count(greatest)} passes a sample.` : "";
  const unspent = entries.filter((entry) => budgeted && budgetOf(entry, level)?.status !== "matched");
  return [
    !budgeted && !even && spread && `These rows differ in compute, so their order is not fair. ${spread}`,
    unspent.length > 0 && `Not all rows spend the budget: ${listed(unique(unspent.map((entry) => `${entry.strategy} is ${budgetOf(entry, level)?.status}`)))}.`,
    !(budgeted && inFlops(amount)) && unique(entries.map((entry) => entry.model)).length > 1 && "A pass of one model may cost more than a pass of another.",
    (budgeted ? !unspent.length : !spread) && tests.some((test) => isTested(test) && !test.equal) && "Some rows do not cost the same as their baseline: see their conclusions.",
  ].filter(Boolean).join(" ");
}
