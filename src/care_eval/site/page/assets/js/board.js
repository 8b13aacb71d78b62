// Choosing a board, and saying what its results share.
"use strict";

function boardName({ setting }) {
  if ("table" in setting) return `The paper's table: ${setting.table}, ${setting.task}`;
  const network = setting.bertscore_model ? `, BERTScore by ${setting.bertscore_model}` : "";
  const axes = setting.axes ? `, ${setting.axes}` : "";
  const asked = ["template", "match"].map((name) => (setting[name] ? `, ${name} ${setting[name]}` : "")).join("");
  if (!setting.evaluator) return `${setting.task}, ${setting.n} items, ${setting.generate_tokens} tokens${axes}${network}${asked}`;
  const sizes = `${setting.n} × (${setting.prefix_tokens} + ${setting.generate_tokens}) tokens`;
  return `${setting.task}, ${sizes}, token_temp ${setting.token_temp}${axes}, scored by ${setting.evaluator}`;
}

function conditions(board) {
  if (isReported(board)) return h("p.note", SOURCES.get("paper").evidence);
  const { corpus, prefix_tokens, generate_tokens, n, token_temp, evaluator, featurizer } = board.setting;
  const shared = { corpus, prefix: evaluator && prefix_tokens, generated: generate_tokens, samples: n, token_temp, with: board.setting.axes, evaluator, featurizer };
  const given = Object.entries(shared).filter(([, value]) => isShown(value) && value !== "");
  return h("ul.conditions", given.map(([name, value]) => h("li", `${name} `, h("b", String(value)))));
}

function runWarnings(run) {
  return [...sourceOf(run).warnings, ...run.warnings];
}

function cautions(lines) {
  return lines.length > 0 && h("details.cautions", h("summary", `${plural(lines.length, "caution")} about these numbers`),
    h("ul", lines.map((line) => h("li", line))));
}

/** Gives the chosen board, and the panel that chooses it. */
function pickBoard() {
  const board = chosen("board", SITE.boards, SITE.boards[0], ({ id }) => id);
  const text = (own) => {
    const models = unique(own.runs.map((run) => run.model));
    return `${models.length > 2 ? plural(models.length, "model") : models.join(", ")} · ${boardName(own)}`;
  };
  const group = (label, boards) => boards.length > 0 &&
    h("optgroup", { label }, boards.map((own) => h("option", { value: own.id, selected: own === board }, text(own))));
  // Another board has other models, levels and budgets.
  const stale = Object.fromEntries([...state.choices.keys()].map((key) => [key, null]));
  const menu = h("select", { id: "board", onchange: ({ target }) => choose({ ...stale, board: target.value }) },
    group("Measured", SITE.boards.filter((own) => !isReported(own))), group("Paper-reported", SITE.boards.filter(isReported)));
  const panel = h("section.board",
    h("div.choice", field("Board: only results made alike are ranked together", menu),
      h("div.tiers", unique(board.runs.map((run) => sourceOf(run).tier)).map(tierBadge))),
    conditions(board),
    cautions(board.runs.flatMap((run) => runWarnings(run).map((line) => `${run.model} (${sourceOf(run).name}): ${line}`))));
  return [board, panel];
}
