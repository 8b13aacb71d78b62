// The leaderboard's first card: for each study and model, who wins at equal compute.
"use strict";

function answerCard(board, runs, entries, level, temp, metric) {
  if (isReported(board)) {
    return h("section.card.answer", h("h2", "No verdict"), h("p", "These are a paper's numbers. They come without samples and without counted passes, so nothing can be tested."));
  }
  const at = (run) => entries.filter((entry) => entry.run === run.id && entry.levels.includes(level));
  const absent = runs.filter((run) => !at(run).length).map((run) => `${run.model} (${sourceOf(run).name})`);
  return h("section.card.answer",
    runs.filter((run) => at(run).length).map((run) => runAnswer(run, at(run), level, metric)),
    absent.length > 0 && h("p.note", `Not run at ${levelText(level)} and unmask_temp ${temp}: ${listed(absent)}. `, link("a", "leaderboard", { level: ANY }, "Rank all results"), "."),
    h("p.asked", question(entries, level, temp, metric)));
}

function question(entries, level, temp, metric) {
  const { amount, budgeted } = LEVELS.get(level) ?? {};
  const cost = inFlops(amount) ? `${budgetText(amount)} of arithmetic` : `${amount} forward passes of the model (NFE)`;
  const compute = budgeted ? `may spend ${cost} on a sample` : `takes ${levelText(level)}, whatever forward passes of the model (NFE) they cost`;
  const noise = entries.some((entry) => entry.trials)
    ? "with the settings that were best for it on other documents"
    : `with the same randomness in the order of filling masks (unmask_temp ${temp})`;
  const meaning = meaningOf(metric.name);
  return [`Each strategy ${compute}, ${noise}. The baseline, `, h("b", "none"), ", never takes a token back. ",
    meaning && [h("b", metric.label), `: ${meaning[0].toLowerCase()}${meaning.slice(1)}`]];
}

function runAnswer(run, entries, level, metric) {
  const testOf = (entry) => testAt(entry, level, metric);
  const tested = entries.filter((entry) => isTested(testOf(entry))).sort((a, b) => merit(b, metric) - merit(a, metric));
  const [fair, unfair] = [true, false].map((equal) => tested.filter((entry) => testOf(entry).equal === equal));
  const best = fair.find((entry) => testOf(entry).verdict === "win") ?? fair[0] ?? unfair[0];
  const baselineOf = (entry) => entries.find(({ strategy }) => strategy === testOf(entry).baseline);
  const source = sourceOf(run);
  const cost = (entry) => (/not in FLOPs/.test(testOf(entry).notes)
    ? `${entry.strategy} spends ${flopsText(entry.flops)} FLOPs against ${flopsText(baselineOf(entry).flops)}`
    : `${entry.strategy} spends ${count(entry.nfe)} passes against ${count(baselineOf(entry).nfe)}`);
  const unspent = fair.some((entry) => [entry, baselineOf(entry)].some((side) => budgetOf(side, level)?.status === "saturated"));
  const value = (entry) => meanText(entry.metrics[metric.name], metric);
  return h("div.finding",
    h("p.note", `${source.is_own ? "Study" : "Submission"} `, h("b", source.name), ", model ", h("b", run.model), `, by ${metric.label} at ${levelText(level)} `, tierBadge(source.tier)),
    h("h2", headline(fair.map((entry) => [entry.strategy, testOf(entry)]), tested.length, unspent ? "within the same budget" : "at equal compute")),
    best ? h("p", verdictBadge(testOf(best)), " ", h("b", best.strategy), ` has ${value(best)}, against ${value(baselineOf(best))} for `, h("b", testOf(best).baseline),
      fair.length ? ". " : ", at equal steps. ", h("span.muted", `${capitalised(verdictDetails(testOf(best)))}.`))
      : h("p", untestedText(entries, level, metric)),
    unfair.length > 0 && h("p.warning", `Not at equal compute: ${listed(unfair.map(cost))}.`,
      !fair.length && " A run with a budget, care-eval run --nfe, would give the answer."));
}

/** From the pairs of a strategy and its test at equal compute, the best first. */
function headline(fair, tested, equally) {
  if (!tested) return "No verdict";
  if (!fair.length) return "No answer at equal compute";
  const having = (...verdicts) => fair.filter(([, test]) => verdicts.includes(test.verdict)).map(([name]) => name);
  const [wins, losses, differing] = [having("win"), having("loss"), having("higher", "lower")];
  const verb = (names, one, many) => `${listed(names)} ${names.length > 1 ? many : one}`;
  const slight = fair.every(([, test]) => test.verdict !== "win" || test.size === "equivalent") ? ", by too little to matter" : "";
  if (wins.length) return `${verb(wins, "beats", "beat")} the baseline ${equally}${slight}`;
  if (losses.length === fair.length) return `The baseline beats ${listed(losses)} ${equally}`;
  if (losses.length) return `No strategy is shown to beat the baseline ${equally}, and ${verb(losses, "loses", "lose")} to it`;
  if (differing.length) return `${verb(differing, "differs", "differ")} from the baseline ${equally}`;
  if (fair.every(([, test]) => test.size === "equivalent")) return `A tie: ${equally} no gap to the baseline is large enough to matter`;
  return `No winner yet: ${equally} no strategy is shown to differ from the baseline`;
}

function untestedText(entries, level, metric) {
  const others = entries.filter((entry) => !isBaseline(entry));
  if (!others.length) return "Only the baseline was run here.";
  if (!entries.some((entry) => metric.name in entry.metrics)) return lackingText(entries, metric);
  return `${capitalised(listed(unique(others.map((entry) => testAt(entry, level, metric)?.notes || untestedReason(entry, metric)))))}.`;
}
