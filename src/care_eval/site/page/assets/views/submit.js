"use strict";

const SUBMIT_FIELDS = {
  checkpoint: ["Checkpoint: a hub id, a folder or a registry name", "roberta-base"],
  strategy: ["Strategy", "high_entropy"],
  submitter: ["Submitter", ""],
  code: ["Address of the code", ""],
};
const SUBMIT_COMMANDS = `care-eval run --config model_config.json
care-eval metrics --config model_config.json --outputs ./outputs/
care-eval bundle`;

function submitView() {
  // A submission can join a board whose corpus and scorers anyone can get.
  const open = SITE.boards.filter((board) => board.open);
  const board = chosen("join", open, null, ({ id }) => id);
  const preview = h("div");
  const onOneLine = (list) => list.replace(/\s+/g, "").replaceAll(",", ", ");
  const text = () => `${JSON.stringify(modelConfig(board), null, 2).replace(/\[\n[\s\d.,]+\]/g, onOneLine)}\n`;
  const inputs = Object.entries(SUBMIT_FIELDS).map(([key, [label]]) => field(label, h("input", {
    type: "text", id: key, value: submitted(key), spellcheck: "false",
    oninput: ({ target }) => { remember({ [key]: target.value }); fill(preview, codeBlock(text())); },
  })));
  const boards = [["", "The protocol's: OpenWebText, 64 + 128 tokens"], ...open.map((own) => [own.id, boardName(own)])];
  return [
    card("1. Write model_config.json", h("div.pair",
      h("div.form", inputs, select("join", "Conditions", boards, board?.id ?? ""),
        h("p.note", "The baseline none is run beside your strategy. This form sends nothing anywhere."),
        h("button.primary", { id: "save-config", onclick: () => download("model_config.json", text(), "application/json") }, "Save model_config.json")),
      fill(preview, codeBlock(text())))),
    h("div.pair",
      card("2. Run, score and bundle", codeBlock(SUBMIT_COMMANDS),
        h("p", "This writes submission.json, and beside it a folder with the raw samples. Send both to this site's publisher. It is then listed as ", tierBadge("self-evaluated"), ".")),
      card("3. The publisher checks it", codeBlock("care-eval verify submissions/NAME/submission.json --rerun\ncare-eval site --submissions submissions"),
        h("p", "The metrics are computed again, and a random part of the samples is generated again. If they match, it becomes ", tierBadge("verified"), "."))),
  ];
}

function submitted(key) {
  return state.choices.get(key) ?? SUBMIT_FIELDS[key][1];
}

/** Left undefined, a key stays out of the JSON and gets care-eval's default. */
function modelConfig(board) {
  const { task = "openwebtext_prefix", prefix_tokens = 64, generate_tokens = 128, n = 250, evaluator, featurizer } = board?.setting ?? {};
  const steps = levelsOf(board?.entries ?? []).map((name) => LEVELS.get(name)).filter(({ budgeted }) => !budgeted).map(({ amount }) => amount);
  return {
    submission_metadata: { submitter: submitted("submitter") || undefined, code_url: submitted("code") || undefined },
    model: { checkpoint_id: submitted("checkpoint") },
    strategy: { name: submitted("strategy") },
    evaluation: {
      tasks: [{ name: task, prefix_tokens, generate_tokens, samples: n }],
      steps_sweep: steps.length ? steps : [64, 128, 256],
      unmask_temp_sweep: [0, 0.1, 0.25, 0.5],
      seeds: [42, 43, 44],
      evaluator,
      featurizer,
    },
  };
}
