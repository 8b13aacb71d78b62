// How numbers, tiers and entries are written.
"use strict";

const NONE = "–";
const SIZES = { equivalent: "equivalent: too small to matter", matters: "the gap matters", unclear: "the gap may matter" };
const count = (value) => (isShown(value) ? String(Number(value.toFixed(1))) : NONE);
const fixed = (value, metric) => (isShown(value) ? value.toFixed(metric.decimals).replace(/^-(?=.*[1-9])/, "−").replace("-", "") : NONE);
const plural = (number, one, many = `${one}s`) => `${number} ${number === 1 ? one : many}`;
const pValue = (p) => (p < 0.001 ? "< 0.001" : p.toFixed(3));
const arrow = (metric) => ({ true: " ↑", false: " ↓", null: "" })[metric.higher];
const humanName = (board) => (board.setting.evaluator === "markov" ? "True samples" : "Human reference");

function meanText(estimate, metric) {
  return fixed(estimate.mean, metric) + (isShown(estimate.up_to) ? ` to ${fixed(estimate.up_to, metric)}` : "");
}

function intervalText(low, high, metric) {
  return isShown(low) ? `${fixed(low, metric)} to ${fixed(high, metric)}` : NONE;
}

function estimateLabel(estimate, metric) {
  if (!estimate) return NONE;
  return [
    meanText(estimate, metric),
    Boolean(estimate.doubt) && h("sup.doubt", { title: estimate.doubt }, "†"),
    isShown(estimate.se) && h("span.error", { title: estimate.unit && `One standard error, by ${estimate.unit}` }, ` ± ${fixed(estimate.se, metric)}`),
  ];
}

/** What each † among the entries stands for. */
function doubtNotes(entries) {
  const doubts = unique(entries.flatMap((entry) => Object.values(entry.metrics).map(({ doubt }) => doubt)));
  return doubts.filter(Boolean).map((doubt) => h("p.note", h("b.doubt", "† "), `Inconsistent in the paper: ${doubt}.`));
}

function tierBadge(tier) {
  return h(`span.badge.tier.${tier}`, { title: TIERS[tier] }, tier);
}

function strategyLabel(name) {
  const breakable = name.split(/(?<=[:,])/).map((part) => [part, h("wbr")]);
  return h("span.strategy", h("i", { style: { background: STRATEGIES.get(name).color } }), breakable);
}

function computeText(entry) {
  if (isShown(entry.steps)) return plural(Number(count(entry.steps)), "step");
  return entry.levels.length ? `said to be ${entry.levels[0]}` : "";
}

function entryText(entry) {
  return [entry.model, entry.strategy, computeText(entry), `unmask_temp ${entry.unmask_temp}`].filter(Boolean).join(", ");
}

function entryLabel(entry) {
  const source = sourceOf(entry);
  const { checklist } = RUNS.get(entry.run);
  const met = checklist.filter(({ status }) => status === "met").length;
  const points = checklist.length > 0 && ` · ${met}/${checklist.length} badges`;
  return [
    h("div", strategyLabel(entry.strategy), " ", h("span.muted.unbroken", computeText(entry))),
    Boolean(entry.trials) && h("div.muted", `best of ${entry.trials}, at unmask_temp ${entry.unmask_temp}`),
    h("div.origin", h("a", { href: address("models", { page: entry.model }) }, entry.model), " ", tierBadge(source.tier),
      entry.cells.length > 0 && [" ", h("span.muted.wide-only", source.name, points)]),
  ];
}

function verdictLabel(test) {
  const tested = isShown(test?.p_holm);
  const more = isShown(test?.more_samples) && `${test.more_samples.toLocaleString("en")} more samples would settle it`;
  const parts = tested ? [`Holm's p ${pValue(test.p_holm)} by ${test.unit}`, SIZES[test.size], more] : [];
  const details = [...parts, test?.notes].filter(Boolean).join("; ");
  return [tested ? h(`span.badge.${test.verdict}`, test.verdict) : NONE, h("span.error.details", details)];
}

/** A bar that is `share` full, with its text. */
function meter(share, text, background) {
  return h("div.meter", h("div", h("i", { style: { width: `${100 * Math.min(1, share)}%`, background } })), h("span", text));
}
