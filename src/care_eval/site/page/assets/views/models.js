"use strict";

function runsOf(model) {
  return SITE.boards.flatMap((board) => board.runs.filter((run) => run.model === model.name).map((run) => ({ board, run })));
}

function modelsView() {
  const model = chosen("page", SITE.models, null, ({ name }) => name);
  if (!model) return h("ul.tiles", SITE.models.map(modelTile));
  return [
    h("div.model", h("a", { href: address("models") }, "← All models"), h("h2", model.name), h("p.muted", model.summary)),
    runsOf(model).map(({ board, run }) => runCard(board, run)),
  ];
}

function modelTile(model) {
  const runs = runsOf(model);
  const results = runs.flatMap(({ board, run }) => board.entries.filter((entry) => entry.run === run.id));
  return h("li", h("a.card", { href: address("models", { page: model.name }) },
    h("h2", model.name),
    h("p.muted", model.summary),
    h("p", unique(runs.map(({ run }) => sourceOf(run).tier)).map((tier) => [tierBadge(tier), " "]),
      h("span.note", `${plural(results.length, "result")} on ${plural(unique(runs.map(({ board }) => board)).length, "board")}`))));
}

function runCard(board, run) {
  const source = sourceOf(run);
  const entries = board.entries.filter((entry) => entry.run === run.id);
  const point = ({ requirement, status, evidence }) => h("li", { class: status === "met" ? "met" : "unmet" },
    h("b", `${status === "met" ? "✓" : "○"} ${requirement}`), h("span", `${status}: ${evidence}`));
  return card([tierBadge(source.tier), " ", h("a", { href: address("leaderboard", { board: board.id }) }, boardName(board))],
    conditions(board),
    cautions(runWarnings(run)),
    !isReported(board) && facts([["Source", source.name], ["Evidence", source.evidence], ...source.about.map(([label, value]) => [label, linkIfWeb(value)])]),
    run.checklist.length > 0 && [h("h3", "Badges: the protocol's seven points"), h("ul.checklist", run.checklist.map(point))],
    h("details", { open: entries.length <= 12 }, h("summary", plural(entries.length, "result")), entriesTable(`Results of ${run.model}`, entries)),
    run.commands.length > 0 && [
      h("h3", isReported(board) ? "Run this setting" : "Reproduce"),
      codeBlock(run.commands.join("\n\n")),
      run.caveats.map((caveat) => h("p.note", caveat)),
    ]);
}
