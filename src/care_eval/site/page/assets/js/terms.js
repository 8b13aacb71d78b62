// The site's words in plain terms. Each can be asked for where it appears, and the Protocol view lists them.
"use strict";

const TERMS = new Map(Object.entries({
  strategy: ["Strategy", "A rule for which masks to fill at each step, and which tokens to mask again (to remask). The baseline, none, never remasks."],
  nfe: ["NFE", "The number of forward passes of the model for one sample, as counted. It is what a sample costs; a step can take one pass, two or none."],
  flops: ["FLOPs", "The arithmetic that one sample took. With a cache, or with another model, equal passes are not equal FLOPs."],
  compute: ["Compute", "Within a budget, each strategy gets the steps that so many passes or FLOPs pay for, which is fair. At equal steps, one may spend far more than another."],
  temp: ["unmask_temp", "How much randomness goes into the order in which masks are filled. At 0 the most confident always come first. It moves the scores, so only equal values are compared."],
  token_temp: ["token_temp", "How much randomness goes into the choice of each token. At 0 the likeliest is taken."],
  mauve: ["MAUVE", "How much the samples, as a whole, resemble human text, from 0 to 1. Higher is better."],
  ppl: ["Perplexity", "How surprised another language model is by the samples. Lower is more fluent, but repetition is low too."],
  self_bleu: ["Self-BLEU", "How much the samples repeat each other, from 0 to 1. Lower is more varied."],
  distinct_3: ["Distinct-3", "The share of three-word sequences that are different ones. Higher is more varied."],
  acceptance: ["Accepted", "The share of samples that pass the filter for English. Only those are scored."],
  score: ["Accuracy", "The mean mark of the answers, from 0 to 1. Higher is better."],
  remasks: ["Remasks", "How many times, in one sample, a token was taken back and masked again."],
  bigram_kl: ["Distance from truth", "For markov, a toy model whose truth is known: a lower bound on the KL divergence of the samples from it, in nats a word. Lower is better, and true samples scatter round 0."],
  bigram_sq: ["Bigram squared", "The squared distance of the samples' word pairs from the truth. It hardly sees impossible pairs, so do not rank by it."],
  bigram_tv: ["Bigram TV", "The total variation of the same word pairs. With few samples it favours cold samplers, so do not rank by it."],
  conclusion: ["Conclusion", "What all metrics together say of a strategy against its own study's baseline. Better: it wins in one, and is behind in none by a gap that matters. Worse: the reverse. Trade-off: it wins in one and loses in another. Equivalent: no gap matters. Open: the samples do not settle it. Void: a side missed its budget or remasked nothing."],
  verdict: ["Verdict", "It is about one metric, and is no conclusion. Win or loss: a paired t test tells the strategy from its own study's baseline. Inconclusive: it cannot. Holm's p allows for the whole study's tests of that metric, and decides at 0.05."],
  curve: ["Curve", "A method's results at several costs: over its steps, or over the setting that sets its pace. Bars are one standard error, and the blue band is the chosen budget. The table has all of its numbers at any compute."],
  size: ["Size of a gap", "A gap matters if its whole interval lies beyond the smallest gap worth having, such as 0.05 in MAUVE. It is equivalent if the interval lies within that, even for a win."],
  interval: ["± and intervals", "One standard error, and the 95% t interval, over the documents that were continued or a task's items. For the human reference, and a study that has only its seeds' values, they are over seeds. An interval is cut to the values that the metric can have."],
  human: ["Human reference", "The prompts' own continuations. Their MAUVE sets them against other documents: a yardstick, and no ceiling."],
  board: ["Board", "Results with the same task, corpus, lengths, number of samples, token_temp, evaluator and featurizer. Nothing is ranked across boards."],
  evaluator: ["Evaluator", "The language model that gives perplexity."],
  featurizer: ["Featurizer", "The model that turns texts into the vectors that MAUVE compares."],
  saturated: ["Saturated", "It cannot spend more: all masks were filled before the steps or the budget ran out."],
  status: ["Status", "Matched: within 5% or one pass of the budget. Saturated: it cannot spend more. Under budget: no run was made nearer to it. Missed: the run for this budget spent something else, so its conclusion is void."],
  twin: ["Twin", "A control that never remasks, but fills as many masks at each step as a remasking strategy keeps. It shows what the pace alone does."],
  front: ["Pareto front", "The results that no other beats in both MAUVE and perplexity, by their means. A collapse is on it too, by its low perplexity."],
  eta: ["η²", "The share of the variation between runs that a factor explains, by an analysis of variance (ANOVA). Partial η² sets it against the noise alone."],
}));

/** What a metric or another term means; a plug-in's metric has no entry. */
function meaningOf(key) {
  return TERMS.get(key)?.[1];
}

/** A button that shows the text beside itself. A title would not do: no finger or keyboard can open one. */
function explaining(selector, attributes, text, ...children) {
  const show = ({ currentTarget }) => {
    const tip = h("p.tip", { popover: "auto", role: "status", ontoggle: ({ newState }) => newState === "closed" && tip.remove() }, text);
    (currentTarget.closest("dialog") ?? main).append(tip);
    tip.showPopover();
    const { left, top, bottom } = currentTarget.getBoundingClientRect();
    const x = Math.max(8, Math.min(left, document.documentElement.clientWidth - tip.offsetWidth - 8));
    const y = bottom + tip.offsetHeight + 8 < innerHeight ? bottom + 4 : top - tip.offsetHeight - 4;
    Object.assign(tip.style, { left: `${x + scrollX}px`, top: `${y + scrollY}px` });
  };
  return h(selector, { type: "button", onclick: show, ...attributes }, children);
}

/** A question mark to stand after a label. */
function help(...keys) {
  const known = keys.filter((key) => TERMS.has(key)).map((key) => TERMS.get(key));
  return known.length > 0 && explaining("button.help", { "aria-label": `Explain ${known[0][0]}` }, known.map((pair) => pair.join(": ")).join("\n\n"));
}

/** A word within a row, which Tab passes by since the Protocol view has them all. */
function term(text, meaning) {
  return meaning ? explaining("button.term", { tabindex: -1 }, meaning, text) : text;
}
