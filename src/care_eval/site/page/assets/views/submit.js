// The form that writes a submission's config, and the commands that run it.
"use strict";

const OWN_STRATEGY = "plug-in";
const PROTOCOL_SETTING = { task: "openwebtext_prefix", prefix_tokens: 64, generate_tokens: 128, n: 250 };
const CONDITIONS = [
  { id: "protocol", name: "The protocol's: OpenWebText, 64 + 128 tokens", setting: PROTOCOL_SETTING, entries: [] },
  { id: "trial", name: "A trial on a CPU, for markov alone", setting: { task: "sotu_prefix", prefix_tokens: 8, generate_tokens: 64, n: 100, evaluator: "markov" }, entries: [] },
];
const LIMIT_FIELDS = {
  nfe: ["Budgets of forward passes", "Your strategy and the baseline may each spend so many on a sample. That gives a conclusion at equal compute."],
  flops: ["Budgets of FLOPs", "The same in arithmetic, for a strategy whose passes are cheaper or dearer than usual."],
  steps: ["Step counts", "At equal steps, a strategy may spend more passes than the baseline."],
};

/** What was entered, by field. It lasts as long as the tab, and is kept out of the address, which people pass on. */
const draft = {
  fields: new Map(),
  // A browser may forbid storage, and a reload then empties the form.
  load() { try { this.fields = new Map(JSON.parse(sessionStorage.getItem("submit"))); } catch {} },
  save() { try { sessionStorage.setItem("submit", JSON.stringify([...this.fields])); } catch {} },
};
draft.load();

/** The board, the strategy, and each field's text: what was typed, or else what suits those two. */
function submitAnswers(boards, strategies) {
  const board = [draft.fields.get("join"), state.choices.get("board"), "protocol"].map((id) => boards.find((each) => each.id === id)).find(Boolean);
  const { evaluator } = board.setting;
  const usual = { checkpoint: isChain(evaluator) ? evaluator : "roberta-base", ...limitsOf(board) };
  const raw = (key) => draft.fields.get(key) ?? usual[key] ?? "";
  const strategy = strategies.find(({ name }) => name === (raw("strategy") || "high_entropy")) ?? strategies[0];
  return { board, strategy, raw, text: (key) => raw(key).trim(), list: (key) => raw(key).split(/[\s,]+/).filter(Boolean) };
}

/** A board's own limits. Where it has no budget, the passes that its steps cost the baseline are taken for one. */
function limitsOf({ entries, setting }) {
  const levels = levelsOf(entries).map((name) => LEVELS.get(name));
  const amounts = (unit) => levels.filter((level) => level.unit === unit).map(({ amount }) => amount);
  const flops = amounts("flops");
  const steps = levels.length ? amounts("steps") : [0.5, 1, 2].map((share) => Math.ceil(share * setting.generate_tokens));
  let nfe = amounts("nfe");
  if (!nfe.length && !flops.length) nfe = ascending(steps.map((count) => Math.min(count, setting.generate_tokens)));
  return { nfe: nfe.join(", "), flops: flops.map((amount) => flopsText(amount, 12)).join(", "), steps: steps.join(", ") };
}

function submitView() {
  const boards = [...CONDITIONS, ...SITE.boards.filter((board) => board.open).map((board) => ({ ...board, name: boardName(board) }))];
  const strategies = [...SITE.offers.strategies, { name: OWN_STRATEGY, summary: "A strategy of your own, in a Python file.", settings: [] }];
  const answers = () => submitAnswers(boards, strategies);
  const [ofBoard, ofStrategy, preview, steps] = [h("div.form"), h("div.form"), h("div"), h("div.pair")];
  const complaints = new Map();

  function entered(key, value) {
    draft.fields.set(key, value);
    draft.save();
  }

  function checked(label, input, note, ...terms) {
    const [place, complain] = faultOf(input);
    complaints.set(input.id, complain);
    const control = field(label, input, ...terms);
    control.append(note ? h("p.note", note) : "", place);
    return control;
  }

  const text = (key, label, note, further) => checked(label, h("input", {
    type: "text", id: key, value: answers().raw(key), maxlength: 1000, spellcheck: "false", autocapitalize: "off", ...further,
    oninput: ({ target }) => { entered(key, target.value); showConfig(); },
  }), note);

  /** The list itself is never drawn anew, so that a name can be typed in it. The fields that depend on it start afresh. */
  const list = (key, label, options, value, dependsOnIt, term) => checked(label, h("select", {
    id: key,
    onchange: ({ target }) => {
      [...draft.fields.keys()].filter(dependsOnIt).forEach((each) => draft.fields.delete(each));
      entered(key, target.value);
      showFields();
    },
  }, options.map(([own, name]) => h("option", { value: own, selected: own === value }, name))), "", term);

  function showFields() {
    const { board, strategy } = answers();
    const isLeft = !draft.fields.has("join") && state.choices.has("board") && board.id !== state.choices.get("board");
    fill(ofBoard,
      isLeft && h("p.warning", "The board that you were looking at cannot be joined: a config cannot name its data, its scorers or its settings."),
      text("checkpoint", "Checkpoint", "A name from the list, a hub id, or a folder as in ./my-model.", { list: "checkpoints" }),
      Object.entries(LIMIT_FIELDS).map(([key, said]) => text(key, ...said)));
    fill(ofStrategy,
      h("p.note", `${asSentence(strategy.summary)} The baseline none is run beside it.`),
      strategy.name === OWN_STRATEGY && text("own_name", "Your strategy's name, with any settings"),
      strategy.settings.map((setting) => text(settingKey(setting), setting.name, settingNote(setting, strategy), { placeholder: setting.name === strategy.dial ? "" : String(setting.default) })));
    showConfig();
  }

  function showConfig() {
    const given = answers();
    const faults = submitFaults(given);
    complaints.forEach((complain, key) => complain(faults[key]));
    const first = [...form.querySelectorAll("input, select")].find(({ id }) => faults[id]);
    save.ariaDisabled = String(Boolean(first));
    save.onclick = () => (first ? first.focus() : download("model_config.json", configText(given), "application/json"));
    fill(preview, first ? empty("The config appears here once the marked fields are mended.") : codeBlock(configText(given)));
    fill(steps, submitSteps(given));
  }

  const save = h("button.primary", { id: "save-config" }, "Save model_config.json");
  const names = strategies.map(({ name }) => [name, name === OWN_STRATEGY ? "Your own, from a plug-in" : name]);
  const form = h("div.form",
    list("join", "Conditions: the board to join", boards.map(({ id, name }) => [id, name]), answers().board.id, (key) => key in LIMIT_FIELDS, "board"),
    ofBoard,
    h("datalist", { id: "checkpoints" }, SITE.offers.models.filter(writesByMasks).map(({ name, summary }) => h("option", { value: name }, summary))),
    list("strategy", "Strategy", names, answers().strategy.name, (key) => key.startsWith(SETTING_KEY), "strategy"),
    ofStrategy,
    text("plugin", "Plug-in file, if the model or the strategy is your own code"), text("submitter", "Submitter"), text("code", "Address of the code"),
    save, h("p.note", "This form sends nothing anywhere."));
  showFields();
  return [card("1. Write model_config.json", h("div.pair", form, preview)), steps];
}

const asSentence = (text) => capitalised(text).replace(/\.?$/, ".");

function settingNote({ name, meaning, default: usual, bounds }, strategy) {
  const values = typeof usual === "boolean" ? "true or false" : bounds.replace("finite", "a number");
  const unset = name === strategy.dial ? `a budget chooses it, and a run by steps takes ${usual}` : `it is ${usual === "" ? "off" : usual}`;
  return `${asSentence(meaning)} ${asSentence(values)} Left empty, ${unset}.`;
}

function submitSteps(given) {
  const plugin = given.text("plugin") && ` --plugin ${shellPath(given.text("plugin"))}`;
  const folder = `submissions/${slug(`${given.text("checkpoint")} ${strategyText(given)}`) || "mine"}`;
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

function strategyText({ strategy, text }) {
  if (strategy.name === OWN_STRATEGY) return text("own_name");
  const settings = strategy.settings.filter((setting) => text(settingKey(setting))).map((setting) => `${setting.name}=${text(settingKey(setting))}`);
  return settings.length ? `${strategy.name}:${settings.join(",")}` : strategy.name;
}

/** Left undefined, a key stays out of the JSON and gets care-eval's default. */
function configText(given) {
  const { board, text, list } = given;
  const { task, prefix_tokens, generate_tokens, n, evaluator, featurizer } = board.setting;
  const sweep = (key) => (list(key).length ? list(key).map(Number) : undefined);
  const config = {
    submission_metadata: { submitter: text("submitter") || undefined, code_url: text("code") || undefined },
    model: { checkpoint_id: text("checkpoint") },
    strategy: { name: strategyText(given) },
    evaluation: {
      tasks: [{ name: task, prefix_tokens, generate_tokens, samples: n }],
      nfe_sweep: sweep("nfe"), flops_sweep: sweep("flops"), steps_sweep: sweep("steps"),
      unmask_temp_sweep: ascending([0, 0.1, 0.25, 0.5, ...board.entries.map((entry) => entry.unmask_temp)]), seeds: [42, 43, 44],
      ...(!isChain(evaluator) && { evaluator, featurizer }),
    },
  };
  const onOneLine = (numbers) => numbers.replace(/\s+/g, "").replaceAll(",", ", ");
  return `${JSON.stringify(config, null, 2).replace(/\[\n[\s\d.,]+\]/g, onOneLine)}\n`;
}
