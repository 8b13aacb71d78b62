// The leaderboard's first card: for each study and model, who wins at equal compute.
"use strict";

function answerCard(board, runs, entries, level, temp, metric) {
  if (isReported(board)) {
    return h("section.card.answer", h("h2", "No verdict"), h("p", "These are a paper's numbers. They come without samples and without counted passes, so nothing can be tested."));
  }
  const answers = runs.map((run) => {
    const own = entries.filter((entry) => entry.run === run.id);
    const judged = level === ANY ? fairestLevel(own, metricsOf(own)[0] ?? metric) : level;
    return { run, judged, rivals: own.filter((entry) => entry.levels.includes(judged)) };
  });
  const [given, absent] = [true, false].map((has) => answers.filter(({ rivals }) => rivals.length > 0 === has));
  const missing = listed(absent.map(({ run }) => `${run.model} (${sourceOf(run).name})`));
  const lacksMauve = board.setting.evaluator && !board.entries.some(({ metrics }) => metrics.mauve);
  return h("section.card.answer",
    given.map(({ run, rivals, judged }) => runAnswer(run, rivals, judged, metric)),
    absent.length > 0 && h("p.note", `Not run at ${levelText(level)} and unmask_temp ${temp}: ${missing}. `,
      level !== ANY && link("a", "leaderboard", { level: ANY }, "Show all results")),
    Boolean(lacksMauve) && h("p.warning", lackingText(board.entries, METRICS.get("mauve"))),
    h("p.asked", question(entries, unique(given.map(({ judged }) => judged)), temp, metric)));
}

function question(entries, levels, temp, metric) {
  const { amount, budgeted } = LEVELS.get(levels[0]) ?? {};
  const cost = inFlops(amount) ? `${budgetText(amount)} of arithmetic` : `${amount} forward passes of the model (NFE)`;
  let compute = "gets the steps, or the budget of forward passes of the model (NFE), that its answer names";
  if (levels.length === 1) compute = budgeted ? `may spend ${cost} on a sample` : `takes ${levelText(levels[0])}, whatever forward passes of the model (NFE) they cost`;
  const noise = isTuned(entries)
    ? "with the settings that were best for it on other documents"
    : `with the same randomness in the order of filling masks (unmask_temp ${temp})`;
  const meaning = meaningOf(metric.name);
  return [`Each strategy ${compute}, ${noise}. The baseline, `, h("b", "none"), ", never takes a token back. ",
    meaning && [h("b", metric.label), `: ${meaning[0].toLowerCase()}${meaning.slice(1)}`]];
}

function runAnswer(run, entries, level, metric) {
  const testOf = (entry) => testAt(entry, level, metric);
  const tested = entries.filter((entry) => isTested(testOf(entry))).sort((a, b) => merit(b, metric) - merit(a, metric));
  const untested = entries.filter((entry) => !tested.includes(entry) && !isBaseline(entry));
  const [fair, unequal] = [tested.filter((entry) => isFair(testOf(entry), level)), tested.filter((entry) => !testOf(entry).equal)];
  const best = fair.find((entry) => testOf(entry).verdict === "win") ?? fair[0] ?? tested[0];
  const baselineOf = (entry) => entries.find(({ strategy }) => strategy === testOf(entry).baseline);
  const cost = (entry) => plural(Number(count(entry.nfe)), "pass", "passes") + (isShown(entry.flops) ? ` (${flopsText(entry.flops)} FLOPs)` : "");
  const costs = unequal.map((entry) => `${entry.strategy} spends ${cost(entry)}`);
  const value = (entry) => meanText(entry.metrics[metric.name], metric);
  const equally = fair.some((entry) => unequal.includes(entry)) ? "within the same budget" : "at equal compute";
  const source = sourceOf(run);
  return h("div.finding",
    h("p.note", `${source.is_own ? "Study" : "Submission"} `, h("b", source.name), ", model ", h("b", run.model), `, by ${metric.label} at ${levelText(level)} `, tierBadge(source.tier)),
    h("h2", headline(fair.map((entry) => [entry.strategy, testOf(entry)]), tested.length, equally)),
    best ? h("p", verdictBadge(testOf(best)), " ", h("b", best.strategy), ` has ${value(best)}, against ${value(baselineOf(best))} for `, h("b", testOf(best).baseline),
      fair.length ? ". " : ", at equal steps. ", h("span.muted", `${capitalised(verdictDetails(testOf(best)))}.`))
      : h("p", untestedText(entries, level, metric)),
    Boolean(best) && untested.length > 0 && h("p.note", `Not tested: ${listed(untested.map(({ strategy }) => strategy))}. ${untestedText(untested, level, metric)}`),
    unequal.length > 0 && h("p.warning", `Not at equal compute: the baseline spends ${cost(baselineOf(unequal[0]))}, but ${listed(costs)}.`,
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
  const reasons = others.flatMap((entry) => notesIn(testAt(entry, level, metric)?.notes || untestedReason(entry, metric)));
  return `${capitalised(unique(reasons).join("; "))}.`;
}
