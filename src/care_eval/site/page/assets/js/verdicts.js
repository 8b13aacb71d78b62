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

const isBaseline = (entry) => entry.is_baseline;
const isTested = (test) => isShown(test?.p_holm);
const isAtLevel = (entry, level) => level === ANY || entry.levels.includes(level);
const isBudget = (level) => Boolean(LEVELS.get(level)?.budgeted);

/** At ANY compute an entry is judged at one of its own levels, a budget if it has one. */
function judgedLevel(entry, level) {
  return level === ANY ? most(entry.levels, isBudget) : level;
}

const standingAt = (entry, level) => entry.standings[judgedLevel(entry, level)];
/** What an entry made of the level, if that is a budget. */
const statusAt = (entry, level) => entry.standings[level]?.status;
/** The test of the baseline minus this entry. */
const testAt = (entry, level, metric) => standingAt(entry, level)?.tests[metric.name];
/** Against the baseline at that level, and at another if only that one costs the same. */
const conclusionsAt = (entry, level) => standingAt(entry, level)?.conclusions ?? [];
/** That of the pair which `testAt` tests. */
const conclusionAt = (entry, level) => most(conclusionsAt(entry, level), (each) => each.level === each.baseline_level);

/** A test's gap and its interval, turned so that they are above zero where the strategy is the better. */
function leadOf({ gap, ci_low, ci_high }, metric) {
  if (!isShown(gap)) return {};
  if (metric.higher === false) return { lead: gap, low: ci_low, high: ci_high };
  return { lead: -gap, low: ci_high && -ci_high, high: ci_low && -ci_low };
}

/** The level at which the most strategies came to a conclusion at equal compute, if possible one that the baseline spends. */
function fairestLevel(entries) {
  const at = (level) => entries.filter((entry) => entry.levels.includes(level));
  const strategies = (own) => unique(own.map((entry) => entry.strategy)).length;
  const fair = (level) => strategies(at(level).filter((entry) => conclusionsAt(entry, level).some((each) => each.equal_compute && each.conclusion !== "void")));
  const isSpentBy = (level, own) => own.every((entry) => !entry.saturated && statusAt(entry, level) !== "saturated");
  const spent = (level) => isSpentBy(level, at(level));
  const isEven = (level) => fair(level) > 0 && isSpentBy(level, at(level).filter(isBaseline));
  const isContest = (level) => isBudget(level) && strategies(at(level)) > 1;
  return most(levelsOf(entries).toReversed(), isContest, isEven, fair, (level) => strategies(at(level)), spent) ?? ANY;
}

function conclusionBadge({ conclusion, sentence }) {
  return explaining(`button.badge.${conclusion}`, { title: sentence }, sentence, conclusion);
}

function conclusionLabel(entry, level) {
  const found = conclusionAt(entry, level);
  if (!found) return h("span.error", isBaseline(entry) ? "the baseline" : NO_BASELINE);
  return [
    conclusionBadge(found), !found.equal_compute && [" ", h("span.badge.caution", "unequal compute")],
    level === ANY && h("span.error", `at ${levelText(found.level)}`),
    Boolean(found.free_at) && h("span.error", `but see ${found.baseline} at ${found.free_at}`),
  ];
}

/** A test's own notes are shown where they say why there is none. What they say of a tested pair, its conclusion says. */
function verdictDetails(test) {
  const more = isShown(test.more_samples) && `${test.more_samples.toLocaleString("en")} more ${test.more_samples === 1 ? "sample" : "samples"} would settle it`;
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
function unequalWarning(entries, level) {
  const passes = entries.map((entry) => entry.nfe).filter(isShown);
  if (!passes.length) return entries.length ? "Nobody counted these rows' passes, so they may differ in compute." : "";
  const [least, greatest] = [Math.min(...passes), Math.max(...passes)];
  const warnings = [];
  if (isBudget(level)) {
    for (const [status, words] of [["saturated", "Cannot spend all of the budget"], ["missed", "Missed the budget"]]) {
      const names = unique(entries.filter((entry) => statusAt(entry, level) === status).map(({ strategy }) => strategy));
      if (names.length) warnings.push(`${words}: ${listed(names)}.`);
    }
  } else if (level === ANY || entries.some((entry) => !isBaseline(entry) && !conclusionAt(entry, level)?.equal_compute)) {
    if (least < greatest) warnings.push(`These rows differ in compute, so their order is not fair. They spend ${count(least)} to ${count(greatest)} passes a sample.`);
  }
  if (LEVELS.get(level)?.unit !== "flops" && unique(entries.map((entry) => entry.model)).length > 1) {
    warnings.push("A pass of one model may cost more than a pass of another.");
  }
  return warnings.join(" ");
}
