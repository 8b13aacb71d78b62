// The leaderboard's first card: for each study and model, its conclusions, as the study's tables have them.
"use strict";

function answerCard(board, runs, entries, level, temp) {
  if (isReported(board)) {
    return h("section.card.answer", h("h2", "No conclusion"), h("p", "These are a paper's numbers. They come without samples and without counted passes, so nothing can be tested."));
  }
  const answers = runs.map((run) => {
    const own = entries.filter((entry) => entry.run === run.id);
    const judged = level === ANY ? fairestLevel(own) : level;
    return { run, judged, rivals: own.filter((entry) => entry.levels.includes(judged)) };
  });
  const [given, absent] = [true, false].map((has) => answers.filter(({ rivals }) => rivals.length > 0 === has));
  const missing = listed(absent.map(({ run }) => `${run.model} (${sourceOf(run).name})`));
  const lacksMauve = board.setting.evaluator && !board.entries.some(({ metrics }) => metrics.mauve);
  return h("section.card.answer",
    given.map(({ run, rivals, judged }) => runAnswer(board, run, rivals, judged, temp)),
    absent.length > 0 && h("p.note", `Not run at ${levelText(level)} and unmask_temp ${temp}: ${missing}. `,
      level !== ANY && link("a", "leaderboard", { level: ANY }, "Show all results")),
    Boolean(lacksMauve) && h("p.warning", lackingText(board.entries, METRICS.get("mauve"))),
    h("p.asked", question(board, entries, unique(given.map(({ judged }) => judged)), temp)));
}

function question(board, entries, levels, temp) {
  const { amount, budgeted } = LEVELS.get(levels[0]) ?? {};
  const cost = inFlops(amount) ? `${budgetText(amount)} of arithmetic` : `${amount} forward passes of the model (NFE)`;
  let compute = "gets the steps, or the budget of forward passes of the model (NFE), that its answer names";
  if (levels.length === 1) compute = budgeted ? `may spend ${cost} on a sample` : `takes ${levelText(levels[0])}, whatever forward passes of the model (NFE) they cost`;
  const noise = isTuned(entries)
    ? "with the settings that were best for it on other documents"
    : `with the same randomness in the order of filling masks (unmask_temp ${temp})`;
  const metrics = "A conclusion weighs four metrics: likeness to human text (MAUVE), fluency (perplexity) and variety (Self-BLEU and Distinct-3).";
  const baselines = unique(entries.filter(isBaseline).map(({ strategy }) => strategy));
  return [`Each strategy ${compute}, ${noise}. The baseline, `, h("b", baselines.length === 1 ? baselines[0] : "none"), ", never takes a token back. ",
    Boolean(board.setting.evaluator) && [metrics, help("mauve", "ppl", "self_bleu", "distinct_3"), " "], CORRECTION];
}

function runAnswer(board, run, entries, level, temp) {
  const ofEntry = (entry) => most(conclusionsAt(entry, level), (each) => each.equal_compute);
  // A strategy that costs more than the baseline at these steps may cost the same as the baseline at others.
  const fairest = entries.map(ofEntry).filter(Boolean);
  const unmet = unmetAt(run, level, temp, entries);
  const [fair, unfair] = [true, false].map((equal) => [...fairest, ...unmet].filter((each) => each.equal_compute === equal));
  const alone = entries.filter((entry) => !isBaseline(entry) && !ofEntry(entry)).map(({ strategy }) => strategy);
  const source = sourceOf(run);
  const named = [["model", run.model], ...ownConditions(board, source)].map(([name, value]) => [`, ${name} `, h("b", value)]);
  const lacking = entriesOf(board, run).some(isBaseline)
    ? `No baseline of the same cost was run beside ${listed(alone)}.`
    : "No baseline was run. The baseline is none, and may have only those settings, such as block, that all other strategies have too.";
  return h("div.finding",
    h("p.note", `${source.is_own ? "Study" : "Submission"} `, h("b", source.name), named, `, at ${levelText(level)} `, tierBadge(source.tier)),
    Object.keys(CONCLUSIONS).map((word) => conclusionGroup(word, fair.filter((each) => each.conclusion === word))),
    !fair.length && h("h2", unfair.length ? "No answer at equal compute" : "No conclusion"),
    entries.every(isBaseline) && !unmet.length && h("p", "Only the baseline was run here."),
    alone.length > 0 && h("p.note", lacking),
    unfair.length > 0 && h("p.warning", `Not at equal compute: ${listed(unfair.map(({ strategy }) => strategy))}. A run with a budget, ${source.is_own ? "care-eval run --nfe" : "nfe_sweep in its config"}, would give the answer.`),
    unfair.map((each) => h("p.note", conclusionBadge(each), " ", markedSentence(each))));
}

/** The conclusions about a run's strategies that cannot meet the budget. */
function unmetAt(run, level, temp, entries) {
  return run.unmet.filter((each) => each.level === level && (isTuned(entries) || each.unmask_temp === temp));
}

/** The strategies that came to one conclusion, and then the sentence of each. */
function conclusionGroup(word, conclusions) {
  const names = (own) => listed(own.map(({ strategy }) => strategy));
  const caution = (at) => {
    const own = conclusions.filter((each) => each.free_at === at);
    return h("p.warning", `The gain of ${names(own)} does not fully hold against ${own[0].baseline} at ${at}, which costs no more.`);
  };
  return conclusions.length > 0 && h("div.concluded",
    h("h2", h(`span.word.${word}`, CONCLUSIONS[word]), " ", names(conclusions), help("conclusion")),
    unique(conclusions.map((each) => each.free_at)).filter(Boolean).map(caution),
    conclusions.map((each) => h("p.sentence", markedSentence(each))));
}

/** What got worse and what got better stand out, by a sign as well as by colour. */
function markedSentence({ sentence, gains, losses }) {
  const marks = [...(gains ?? []).map((words) => ["b.gain", words]), ...(losses ?? []).map((words) => ["b.loss", words])];
  const mark = (parts, [selector, words]) => parts.flatMap((part) => {
    const start = typeof part === "string" ? part.indexOf(words) : -1;
    return start < 0 ? part : [part.slice(0, start), h(selector, words), part.slice(start + words.length)];
  });
  return marks.reduce(mark, [sentence]);
}
