"use strict";

function runsOf(model) {
  return SITE.boards.flatMap((board) => board.runs.filter((run) => run.model === model.name).map((run) => ({ board, run })));
}

function modelsView() {
  const model = chosen("page", SITE.models, { fallback: null, keyOf: ({ name }) => name });
  if (!model) return h("ul.tiles", SITE.models.map(modelTile));
  return [
    h("div.model", link("a", "models", {}, "← All models"), h("h2", model.name), h("p.muted", model.summary)),
    runsOf(model).map(({ board, run }) => runCard(board, run)),
  ];
}

function modelTile(model) {
  const runs = runsOf(model);
  const results = runs.flatMap(({ board, run }) => entriesOf(board, run));
  return h("li", link("a.card", "models", { page: model.name },
    h("h2", model.name),
    h("p.muted", model.summary),
    h("p", unique(runs.map(({ run }) => sourceOf(run).tier)).map((tier) => [h(`span.badge.tier.${tier}`, tier), " "]),
      h("span.note", `${plural(results.length, "result")} on ${plural(unique(runs.map(({ board }) => board)).length, "board")}`))));
}

function runCard(board, run) {
  const source = sourceOf(run);
  const entries = entriesOf(board, run);
  const point = ({ requirement, status, evidence }) => h("li", { class: status === "met" ? "met" : "unmet" },
    h("b", `${status === "met" ? "✓" : "○"} ${requirement}`), h("span", `${status}: ${evidence}`));
  return card([tierBadge(source.tier), " ", link("a", "leaderboard", { board: board.id }, `${source.name} · ${conditionsText(board)}`)],
    conditions(board),
    cautions(runWarnings(run)),
    !isReported(board) && facts([["Source", source.name], ["Evidence", source.evidence], ...source.about.map(([label, value]) => [label, linkIfWeb(value)])]),
    run.checklist.length > 0 && [h("h3", "Badges: the protocol's seven points"), h("ul.checklist", run.checklist.map(point))],
    h("details", { open: entries.length <= 12 }, h("summary", plural(entries.length, "result")), entriesTable(`Results of ${run.model}`, entries)),
    run.commands.length > 0 && h("h3", isReported(board) ? "Run this setting" : "Reproduce"),
    run.caveats.map((caveat) => h("p.note", caveat)),
    run.commands.length > 1 && h("p.note", `It takes these ${run.commands.length} commands, in any order. Add --dry_run to one to see its cost and run nothing.`),
    commandList(run));
}
