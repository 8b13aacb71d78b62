// What is wrong with the Submit form's fields. The names and bounds come from the build, in SITE.offers.
"use strict";

const SETTING_KEY = "set.";
const settingKey = ({ name }) => SETTING_KEY + name;
const OFFERED_MODELS = indexBy("name", SITE.offers.models);
const writesByMasks = ({ family }) => !["autoregressive", "ngram"].includes(family);
/** A folder or a hub id. */
const isSource = (text) => /^(\.{0,2}|~)\/|^\w[\w.-]*\/\w[\w.-]*$/.test(text);
const isChain = (name) => OFFERED_MODELS.get(name)?.family === "markov";

/** By the fields' ids. */
function submitFaults({ board, strategy, text, list }) {
  const [checkpoint, plugin, code] = ["checkpoint", "plugin", "code"].map(text);
  const isOwn = strategy.name === OWN_STRATEGY;
  // A hub id stands for the first entry that has it.
  const model = OFFERED_MODELS.get(checkpoint.split("=")[0]) ?? SITE.offers.models.find(({ source }) => source?.toLowerCase() === checkpoint.toLowerCase());
  const filled = strategy.settings.filter((setting) => text(settingKey(setting)));
  return {
    checkpoint: checkpointFault(checkpoint, model, plugin),
    strategy: model?.refused[strategy.name],
    own_name: isOwn && !/^\w/.test(text("own_name")) && "Give the name that your class declares.",
    plugin: plugin ? !plugin.endsWith(".py") && "A plug-in is a Python file, as in my_strategy.py." : isOwn && "Name the file that holds your strategy.",
    code: code && !isWebAddress(code) && "Give a whole address, which begins with https://.",
    join: checkpoint && boardFault(board, checkpoint, model),
    ...Object.fromEntries(Object.keys(LIMIT_FIELDS).map((unit) => [unit, limitFault(unit, list(unit), board, model)])),
    ...(!Object.keys(LIMIT_FIELDS).some((unit) => list(unit).length) && { nfe: "Give a budget, or step counts." }),
    ...Object.fromEntries(filled.map((setting) => [settingKey(setting), settingFault(setting, text(settingKey(setting)))])),
  };
}

function limitFault(unit, texts, board, model) {
  const [least, greatest] = SITE.offers.limits[unit];
  const amounts = texts.map(Number);
  if (!amounts.every((amount) => Number.isInteger(amount) && amount >= least && amount <= greatest)) {
    return unit === "flops" ? `Give FLOPs from ${flopsText(least)} to ${flopsText(greatest)}, as in 3e14.` : `Give whole numbers from ${least} to ${greatest}, as in 16, 32.`;
  }
  if (unit === "flops") return amounts.length > 0 && model?.family === "markov" && `${model.name} is no network, and has no FLOPs.`;
  const blocks = model?.block_size ? Math.ceil(board.setting.generate_tokens / model.block_size) : 1;
  return amounts.some((amount) => amount < blocks) && `${model.name} needs a step and a pass for each of its ${blocks} blocks.`;
}

function checkpointFault(text, model, plugin) {
  const [, equals, source] = /^[^=]*(=?)(.*)$/s.exec(text);
  if (!text) return "Name a checkpoint.";
  if (model && !writesByMasks(model)) return `${model.name} does not write by filling masks, so it takes no strategy.`;
  if (model?.family === "markov" && equals) return `${model.name} has no weights, and so no fine-tune.`;
  if (model && equals && !isSource(source)) return "After the =, give your fine-tune's hub id, or its folder as in ./my-model.";
  if (model?.soft_masking && !source) return `${model.name} needs the adapter that you trained. Write ${model.name}=./my-adapter.`;
  if (model || isSource(text)) return "";
  const near = nearest(text.split("=")[0].toLowerCase(), SITE.offers.models.filter(writesByMasks).map(({ name }) => name));
  // A plug-in may bring a model of any name.
  if (plugin && !near) return "";
  return `There is no model “${text}”.${near ? ` Did you mean ${near}?` : ""} Choose one from the list, a hub id with its owner, or a folder that begins with ./`;
}

/** The name that the fewest edits make of the text, if they are at most two. */
function nearest(text, names) {
  const edits = (name) => [...text].reduce((above, letter, row) => [...name].reduce(
    (line, other, column) => [...line, Math.min(line[column] + 1, above[column + 1] + 1, above[column] + (letter !== other))], [row + 1]),
  [...Array(name.length + 1).keys()]).at(-1);
  const best = most(names, (name) => -edits(name));
  return edits(best) <= 2 && best;
}

function boardFault(board, checkpoint, model) {
  const { evaluator } = board.setting;
  if (isChain(evaluator) && model?.name !== evaluator) return `Only ${evaluator} can join this board, since it scores its own texts.`;
  return model?.family === "markov" && model.name !== evaluator && `${checkpoint} scores its own texts, so it would land on another board than this one. Choose one that is scored by ${checkpoint}, or for it alone.`;
}

/** As `Setting.admits`, with null for no limit. */
function settingFault({ name, default: usual, bounds, above, below, at_least, at_most, whole, choices }, text) {
  if (typeof usual === "boolean") return !/^(true|false|0|1)$/i.test(text) && `${name} must be true or false.`;
  if (typeof usual === "string") return !(choices.length ? choices.includes(text) : /^[\w.+-]+$/.test(text)) && `${name} must be ${bounds}.`;
  if (!/^[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?$/i.test(text)) return `${name} needs a number, as in ${usual}.`;
  const value = Number(text);
  const within = value > (above ?? -Infinity) && value < (below ?? Infinity) && value >= (at_least ?? -Infinity) && value <= (at_most ?? Infinity);
  return !(within && (!whole || Number.isInteger(value))) && `${name} must be ${bounds}.`;
}
