// Choosing a board, and saying what its results share.
"use strict";

function conditionsText({ setting }) {
  if ("table" in setting) return `table ${setting.table}, ${setting.task}`;
  const network = setting.bertscore_model ? `, BERTScore by ${setting.bertscore_model}` : "";
  const axes = setting.axes ? `, ${setting.axes}` : "";
  const asked = ["template", "match"].map((name) => (setting[name] ? `, ${name} ${setting[name]}` : "")).join("");
  if (!setting.evaluator) return `${setting.task}, ${setting.n} items, ${setting.generate_tokens} tokens${axes}${network}${asked}`;
  const sizes = `${setting.n} × (${setting.prefix_tokens} + ${setting.generate_tokens}) tokens`;
  return `${setting.task}, ${sizes}, token_temp ${setting.token_temp}${axes}, scored by ${setting.evaluator}`;
}

/** Its studies, its models and its conditions. */
function boardName(board) {
  const few = (names, noun) => (unique(names).length > 3 ? plural(unique(names).length, noun) : unique(names).join(", "));
  const studies = unique(board.runs.map((run) => sourceOf(run).name));
  const first = studies.length > 3 ? `${studies.slice(0, 2).join(", ")} and ${studies.length - 2} more` : studies.join(", ");
  return `${first} · ${few(board.runs.map((run) => run.model), "model")} · ${conditionsText(board)}`;
}

/** Those of its conditions in which a source's other boards differ. On a phone, the list of boards cuts them off. */
function ownConditions(board, source) {
  const others = SITE.boards.filter(({ runs }) => runs.some((run) => run.source === source.id));
  const differs = (key) => isShown(board.setting[key]) && others.some(({ setting }) => setting[key] !== board.setting[key]);
  return ["task", "template", "token_temp", "axes"].filter(differs).map((key) => [key === "axes" ? "with" : key, String(board.setting[key])]);
}

/** For a file's name: its task, and its id where a study has several boards of that task. */
function boardWords(board) {
  const isAlike = (other) => other !== board && other.setting.task === board.setting.task && other.runs[0].source === board.runs[0].source;
  return [board.setting.task, board.setting.table ?? (SITE.boards.some(isAlike) && board.id.slice(0, 6))];
}

function conditions(board) {
  if (isReported(board)) return h("p.note", SOURCES.get("paper").evidence);
  const { corpus, prefix_tokens, generate_tokens, n, token_temp, axes, evaluator, featurizer } = board.setting;
  const shared = {
    corpus, "prompt tokens": evaluator && prefix_tokens, "generated tokens": generate_tokens, "samples a seed": n, token_temp, with: axes, evaluator, featurizer,
  };
  const given = Object.entries(shared).filter(([, value]) => isShown(value) && value !== "");
  return h("ul.conditions", given.map(([name, value]) => h("li", term(name, meaningOf(name)), " ", h("b", String(value)))));
}

function runWarnings(run) {
  return [...sourceOf(run).warnings, ...run.warnings];
}

function cautions(lines) {
  return lines.length > 0 && h("details.cautions", h("summary", `${plural(lines.length, "caution")} about these numbers`),
    h("ul", lines.map((line) => h("li", line))));
}

function pickBoard() {
  return chosen("board", SITE.boards, { keyOf: ({ id }) => id, textOf: boardName });
}

/** The panel that chooses the board, with any `controls` that decide the whole view. */
function boardPanel(board, ...controls) {
  const group = (label, boards) => boards.length > 0 &&
    h("optgroup", { label }, boards.map((own) => h("option", { value: own.id, selected: own === board }, boardName(own))));
  const list = menu("board", (id) => choose({ board: id }),
    group("Measured", SITE.boards.filter((own) => !isReported(own))), group("Paper-reported", SITE.boards.filter(isReported)));
  return h("section.board",
    h("div.choice", field("Study and board", list, "board"), controls),
    h("div.asides",
      h("div.tiers", unique(board.runs.map((run) => sourceOf(run).tier)).map(tierBadge)),
      h("details", h("summary", "What these results share"), conditions(board)),
      cautions(board.runs.flatMap((run) => runWarnings(run).map((line) => `${run.model} (${sourceOf(run).name}): ${line}`)))));
}
