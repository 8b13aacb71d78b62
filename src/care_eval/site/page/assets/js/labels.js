// How numbers, tiers and entries are written.
"use strict";

const NONE = "–";
const count = (value) => (isShown(value) ? String(Number(value.toFixed(1))) : NONE);
const fixed = (value, metric) => (isShown(value) ? value.toFixed(metric.decimals).replace(/^-(?=.*[1-9])/, "−").replace("-", "") : NONE);
const plural = (number, one, many = `${one}s`) => `${number} ${number === 1 ? one : many}`;
const pValue = (p) => (p < 0.001 ? "< 0.001" : p.toFixed(3));
const arrow = (metric) => ({ true: "\u00a0↑", false: "\u00a0↓", null: "" })[metric.higher];
const flopsText = (flops, digits = 3) => (isShown(flops) ? flops.toExponential(digits - 1).replace(/\.?0*e\+/, "e") : NONE);
const budgetText = (budget) => (inFlops(budget) ? `${flopsText(budget, 6)} FLOPs` : plural(budget, "pass", "passes"));
const capitalised = (text) => text[0].toUpperCase() + text.slice(1);
const listed = (texts) => new Intl.ListFormat("en-GB").format(texts);
/** A semicolon within brackets divides no notes. */
const notesIn = (text) => text.split(/; (?![^(]*\))/);
const humanName = (board) => (board.entries.some((entry) => entry.of_a_chain) ? "True samples" : "Human reference");

function levelText(level) {
  if (level === ANY) return "any compute";
  const { amount, budgeted } = LEVELS.get(level);
  return budgeted ? `a budget of ${budgetText(amount)}` : plural(amount, "step");
}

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

/** Why none of the entries has the metric, in the words of their own notes if they have any. */
function lackingText(entries, metric) {
  const notes = unique(entries.flatMap((entry) => entry.cells.flatMap(({ notes }) => notesIn(notes ?? ""))));
  const about = notes.filter((note) => note.toLowerCase().includes(metric.label.toLowerCase()) || note.includes(metric.name))
    .filter((note) => !note.includes(`${metric.name}_`));
  return about.length ? `${capitalised(about.slice(0, 3).join("; "))}.` : `No result here has a value of ${metric.label}.`;
}

/** What each † among the entries stands for. */
function doubtNotes(entries) {
  const doubts = unique(entries.flatMap((entry) => Object.values(entry.metrics).map(({ doubt }) => doubt)));
  return doubts.filter(Boolean).map((doubt) => h("p.note", h("b.doubt", "† "), `Inconsistent in the paper: ${doubt}.`));
}

function tierBadge(tier) {
  return explaining(`button.badge.tier.${tier}`, { tabindex: -1 }, TIERS[tier], tier);
}

function strategyMeaning(name) {
  return name.startsWith("twin:") ? meaningOf("twin") : STRATEGIES.get(name).summary;
}

function strategyLabel({ color, strategy }, name = strategy) {
  const breakable = name.split(/(?<=[:,])/).map((part) => [part, h("wbr")]);
  const meaning = strategyMeaning(name);
  return h("span.strategy", h("i", { style: { background: color } }), term(breakable, meaning && `${name}: ${meaning}`));
}

/** What sets an entry's cost. */
function computeText(entry) {
  if (entry.dial) return entry.dial;
  if (isShown(entry.steps)) return plural(Number(count(entry.steps)), "step");
  return entry.levels.length ? `said to be ${entry.levels[0]}` : "";
}

function entryText(entry) {
  return [entry.model, entry.strategy, computeText(entry), `unmask_temp ${entry.unmask_temp}`].filter(Boolean).join(", ");
}

function entryLabel(entry) {
  const source = sourceOf(entry);
  return h("div.named",
    h("div",
      h("div", strategyLabel(entry), " ", h("span.muted.unbroken", computeText(entry))),
      Boolean(entry.trials) && h("div.muted", `best of ${entry.trials}, at unmask_temp ${entry.unmask_temp}`, isShown(entry.token_temp) && ` and token_temp ${entry.token_temp}`),
      h("div.origin", link("a", "models", { page: entry.model }, entry.model), " ", tierBadge(source.tier),
        entry.cells.length > 0 && [" ", h("span.muted", source.name)])),
    readerButton(entry));
}

/** A bar that is `share` full, with its text. */
function meter(share, text, background) {
  return h("div.meter", h("div", h("i", { style: { width: `${100 * Math.min(1, share)}%`, background } })), h("span", text));
}
