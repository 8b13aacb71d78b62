"use strict";

const OWN_STRATEGY = "plug-in";
const SUBMIT_FIELDS = {
  checkpoint: ["Checkpoint: a name from the list, a hub id, or a folder as in ./my-model", "roberta-base"],
  own_name: ["Your strategy's name, with any settings", ""],
  plugin: ["Plug-in file, if the model or the strategy is your own code", ""],
  submitter: ["Submitter", ""],
  code: ["Address of the code", ""],
};
const SETTING_KEY = "set.";
const PROTOCOL_SETTING = { task: "openwebtext_prefix", prefix_tokens: 64, generate_tokens: 128, n: 250 };
const CONDITIONS = [
  { id: "protocol", name: "The protocol's: OpenWebText, 64 + 128 tokens", setting: PROTOCOL_SETTING, entries: [] },
  { id: "trial", name: "A trial on a CPU, for markov alone", setting: { task: "sotu_prefix", prefix_tokens: 8, generate_tokens: 64, n: 100, evaluator: "markov" }, entries: [] },
];

const isSubmitKey = (key) => Object.hasOwn(SUBMIT_FIELDS, key) || key.startsWith(SETTING_KEY);
const typed = (key, fallback = SUBMIT_FIELDS[key][1]) => (state.choices.get(key) ?? fallback).trim();

function submitView() {
  const options = [...CONDITIONS, ...SITE.boards.filter((board) => board.open).map((board) => ({ ...board, name: boardName(board) }))];
  const shown = options.find(({ id }) => id === state.choices.get("board"));
  const board = chosen("join", options, { fallback: shown ?? options[0], keyOf: ({ id }) => id, textOf: ({ name }) => name });
  const strategies = [...SITE.offers.strategies, { name: OWN_STRATEGY, summary: "A strategy of your own, in a Python file.", settings: [] }];
  const strategy = chosen("strategy", strategies, { fallback: strategies.find(({ name }) => name === "high_entropy"), keyOf: ({ name }) => name });
  const complaints = new Map();
  const checked = (control) => {
    const input = control.querySelector("input, select");
    const [place, complain] = faultOf(input);
    complaints.set(input.id, complain);
    control.append(place);
    return control;
  };
  const input = (key, label, value, further) => checked(field(label, h("input", {
    type: "text", id: key, value: state.choices.get(key) ?? value, maxlength: 1000, spellcheck: "false", autocapitalize: "off", ...further,
    oninput: ({ target }) => { remember({ [key]: target.value }); show(); },
  })));
  const text = (key, further) => input(key, ...SUBMIT_FIELDS[key], further);
  const setting = ({ name, default: usual, bounds }) =>
    input(SETTING_KEY + name, `${name}: ${typeof usual === "boolean" ? "true or false" : bounds.replace("finite", "a number")}`, String(usual));
  const otherSettings = () => Object.fromEntries([...state.choices.keys()].filter((key) => key.startsWith(SETTING_KEY)).map((key) => [key, null]));
  const [preview, steps] = [h("div"), h("div.pair")];
  const save = h("button.primary", { id: "save-config" }, "Save model_config.json");
  const form = h("div.form",
    text("checkpoint", { list: "checkpoints" }),
    h("datalist", { id: "checkpoints" }, SITE.offers.models.filter(writesByMasks).map(({ name, summary }) => h("option", { value: name }, summary))),
    checked(select("strategy", "Strategy", strategies.map(({ name }) => [name, name === OWN_STRATEGY ? "Your own, from a plug-in" : name]), strategy.name,
      { terms: ["strategy"], changes: (name) => ({ ...otherSettings(), strategy: name }) })),
    h("p.note", `${capitalised(strategy.summary).replace(/\.?$/, ".")} The baseline none is run beside it.`),
    strategy.name === OWN_STRATEGY ? text("own_name") : strategy.settings.map(setting),
    checked(select("join", "Conditions: the board to join", options.map(({ id, name }) => [id, name]), board.id, { terms: ["board"] })),
    text("plugin"), text("submitter"), text("code"), save,
    h("p.note", "This form sends nothing anywhere."));

  function show() {
    const faults = submitFaults(board, strategy);
    complaints.forEach((complain, key) => complain(faults[key]));
    const first = [...complaints.keys()].find((key) => faults[key]);
    const config = configText(board, strategy);
    save.ariaDisabled = String(Boolean(first));
    save.onclick = () => (first ? document.getElementById(first).focus() : download("model_config.json", config, "application/json"));
    fill(preview, first ? empty("The config appears here once the marked fields are mended.") : codeBlock(config));
    fill(steps, submitSteps(strategy));
  }

  show();
  return [card("1. Write model_config.json", h("div.pair", form, preview)), steps];
}

function submitSteps(strategy) {
  const plugin = typed("plugin") && ` --plugin ${shellPath(typed("plugin"))}`;
  const folder = `submissions/${slug(`${typed("checkpoint")} ${strategyText(strategy)}`) || "mine"}`;
  const step = (text, command) => [h("p", text), codeBlock(command)];
  return [
    card("2. Run and bundle, in the config's folder",
      step("See what it will cost. This checks the whole config, and writes nothing.", `care-eval run --config model_config.json${plugin} --dry_run`),
      step("Generate and score the samples.", `care-eval run --config model_config.json${plugin}`),
      step("Write submission.json, and beside it a folder with the raw samples.", "care-eval bundle"),
      h("p", "Send both to this site's publisher. It is then listed as ", tierBadge("self-evaluated"), ".")),
    card("3. The publisher checks it",
      step(`With both in ${folder}/, compute its metrics and a random part of its samples again.${plugin && " This runs the plug-in: read it first."}`,
        `care-eval verify ${folder}/submission.json --rerun${plugin}`),
      step("Build the site anew. To list studies too, add --outputs and their folders.", "care-eval site --submissions submissions"),
      h("p", "If all matched, it becomes ", tierBadge("verified"), ".")),
  ];
}

function settingText({ name, default: usual }) {
  return typed(SETTING_KEY + name, String(usual));
}

function strategyText(strategy) {
  if (strategy.name === OWN_STRATEGY) return typed("own_name");
  const changed = strategy.settings.filter((setting) => settingText(setting) !== String(setting.default));
  return strategy.name + changed.map((setting, place) => `${place ? "," : ":"}${setting.name}=${settingText(setting)}`).join("");
}

/** A board's step counts; for one that has only budgets, the steps that they afforded its baseline. */
function stepsOf({ entries, setting }) {
  const declared = levelsOf(entries).map((name) => LEVELS.get(name)).filter(({ budgeted }) => !budgeted).map(({ amount }) => amount);
  const afforded = ascending(entries.filter(isBaseline).map(({ steps }) => Math.round(steps)));
  return [declared, afforded].find((steps) => steps.length) ?? [0.5, 1, 2].map((share) => Math.ceil(share * setting.generate_tokens));
}

/** Left undefined, a key stays out of the JSON and gets care-eval's default. */
function configText(board, strategy) {
  const { task, prefix_tokens, generate_tokens, n, evaluator, featurizer } = board.setting;
  const temps = ascending([0, 0.1, 0.25, 0.5, ...board.entries.map((entry) => entry.unmask_temp)]);
  const config = {
    submission_metadata: { submitter: typed("submitter") || undefined, code_url: typed("code") || undefined },
    model: { checkpoint_id: typed("checkpoint") },
    strategy: { name: strategyText(strategy) },
    evaluation: {
      tasks: [{ name: task, prefix_tokens, generate_tokens, samples: n }],
      steps_sweep: stepsOf(board), unmask_temp_sweep: temps, seeds: [42, 43, 44],
      ...(!isChain(evaluator) && { evaluator, featurizer }),
    },
  };
  const onOneLine = (list) => list.replace(/\s+/g, "").replaceAll(",", ", ");
  return `${JSON.stringify(config, null, 2).replace(/\[\n[\s\d.,]+\]/g, onOneLine)}\n`;
}
