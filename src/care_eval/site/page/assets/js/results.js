// Looking things up in SITE, which data.js sets.
"use strict";

const indexBy = (key, items) => new Map(items.map((item) => [item[key], item]));
const SOURCES = indexBy("id", SITE.sources);
const METRICS = indexBy("name", SITE.metrics);
const STRATEGIES = indexBy("name", SITE.strategies);
const ENTRIES = indexBy("id", SITE.boards.flatMap((board) => board.entries));
/** A level is a step count or a budget, by its text. */
const LEVELS = new Map();
for (const entry of ENTRIES.values()) {
  entry.levels = Object.keys(entry.standings);
  for (const [level, { limit: [unit, amount] }] of Object.entries(entry.standings)) LEVELS.set(level, { unit, amount, budgeted: unit !== "steps" });
}
const RUNS = indexBy("id", SITE.boards.flatMap((board) => board.runs));
const TIERS = {
  verified: "Part of its samples were generated again by this site's publisher, and they matched.",
  "self-evaluated": "Computed by care-eval from raw samples, on its author's machine.",
  "paper-reported": "Transcribed from a paper. It has no samples, and has not been checked.",
};

const unique = (values) => [...new Set(values)];
const ascending = (values) => unique(values).sort((a, b) => a - b);
const methodOf = (strategy) => STRATEGIES.get(strategy).method;
const sourceOf = (item) => SOURCES.get(item.source);
const entriesOf = (board, run) => board.entries.filter((entry) => entry.run === run.id);
const inFlops = (budget) => budget >= SITE.min_flops;
const isReported = (board) => "table" in board.setting;
/** A tuned entry has the temperature that suits it, and competes at any. */
const isAt = (entry, temp) => entry.unmask_temp === temp || Boolean(entry.trials);
const isTuned = (entries) => entries.length > 0 && entries.every((entry) => entry.trials);
/** For a file's name. */
const tempWord = (entries, temp) => (isTuned(entries) ? "tuned" : `temp ${temp}`);
const isAutoregressive = (entry) => /^autoregressive(:|$)/.test(entry.strategy);

/** The metrics that any of the entries has, the main one first. */
function metricsOf(entries) {
  return SITE.metrics.filter((metric) => entries.some((entry) => metric.name in entry.metrics));
}

/** Without the remasks of measured entries, which the compute audit has, and without metrics that are known to mislead. */
function qualityMetricsOf(entries) {
  return metricsOf(entries).filter(({ name, caveat }) => !caveat && (name !== "remasks" || !entries[0].cells.length));
}

/** Step counts, then budgets. */
function levelsOf(entries) {
  const order = (a, b) => a.budgeted - b.budgeted || a.amount - b.amount;
  return unique(entries.flatMap((entry) => entry.levels)).sort((a, b) => order(LEVELS.get(a), LEVELS.get(b)));
}

/** Pairs of a line's name and its entries, in the protocol's order. A tuned method's winners are one. */
function byStrategy(entries) {
  const groups = SITE.strategies.map(({ name }) => [name, entries.filter((entry) => entry.line === name)]);
  return groups.filter(([, own]) => own.length);
}

/** Of the options, the first for which the first count is highest. Further counts break ties. */
function most(options, ...counts) {
  const lead = (one, other) => counts.map((count) => count(one) - count(other)).find(Boolean) ?? 0;
  return options.reduce((best, option) => (lead(option, best) > 0 ? option : best), options[0]);
}

/** Greater for the better of two entries; NaN without a value. */
function merit(entry, metric) {
  return (entry.metrics[metric.name]?.mean ?? NaN) * (metric.higher === false ? -1 : 1);
}
