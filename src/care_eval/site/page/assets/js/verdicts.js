// Finding an entry's test against its baseline, and saying what it and a ranking are worth.
"use strict";

const ANY = "any";
const SIZES = { equivalent: "equivalent: too small to matter", matters: "the gap matters", unclear: "the gap may matter" };

const isBaseline = (entry) => /^none(:|$)/.test(entry.strategy);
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

/** The test of the baseline minus this entry, if there is one. */
function testAt(entry, level, metric) {
  const own = judgedLevel(entry, level);
  if (!entry.amounts[own]) return undefined;
  return (entry.amounts[own].budgeted ? budgetOf(entry, own)?.tests : entry.contrasts)?.[metric.name];
}

/** The level at which the most strategies were tested at equal compute. */
function fairestLevel(entries, metric) {
  const at = (level) => entries.filter((entry) => entry.levels.includes(level));
  const strategies = (own) => unique(own.map((entry) => entry.strategy)).length;
  const fair = (level) => strategies(at(level).filter((entry) => isTested(testAt(entry, level, metric)) && testAt(entry, level, metric).equal));
  const spent = (level) => at(level).every((entry) => !entry.saturated && budgetOf(entry, level)?.status !== "saturated");
  const isBudget = (level) => LEVELS.get(level).budgeted && strategies(at(level)) > 1;
  return most(levelsOf(entries).toReversed(), isBudget, fair, spent, (level) => strategies(at(level))) ?? ANY;
}

function verdictBadge(test) {
  return h(`span.badge.${test.verdict}`, test.verdict);
}

function verdictDetails(test) {
  const more = isShown(test.more_samples) && `${test.more_samples.toLocaleString("en")} more samples would settle it`;
  const parts = isTested(test) ? [`Holm's p ${pValue(test.p_holm)} by ${test.unit}`, SIZES[test.size], more] : [];
  return [...parts, test.across_templates && `across prompt templates: ${test.across_templates}`, test.notes].filter(Boolean).join("; ");
}

/** Why an entry has no test at a level that it was run at. */
function untestedReason(entry, metric) {
  if (isBaseline(entry)) return "the baseline";
  if (!metric.judged) return `${metric.label} is not tested`;
  return "no baseline was run beside it";
}

function verdictLabel(entry, level, metric) {
  const test = testAt(entry, level, metric);
  if (!isTested(test)) return h("span.error", (test && verdictDetails(test)) || untestedReason(entry, metric));
  const where = level === ANY && h("span.muted", ` at ${levelText(judgedLevel(entry, level))}`);
  return [verdictBadge(test), !test.equal && [" ", h("span.badge.caution", "unequal compute")], where, h("span.error", verdictDetails(test))];
}

/** What keeps a ranking of these entries from being one at equal compute; "" if nothing does. */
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
    !budgeted && !even && spread && `These rows differ in compute, so their ranks are not fair. ${spread}`,
    unspent.length > 0 && `Not all rows spend the budget: ${listed(unique(unspent.map((entry) => `${entry.strategy} is ${budgetOf(entry, level)?.status}`)))}.`,
    !(budgeted && inFlops(amount)) && unique(entries.map((entry) => entry.model)).length > 1 && "A pass of one model may cost more than a pass of another.",
    entries.some((entry) => /not in FLOPs/.test(testAt(entry, level, metric)?.notes ?? "")) && "Some rows are equal in passes but not in FLOPs.",
  ].filter(Boolean).join(" ");
}
