// Labelled controls on the browser's own inputs, which work by keyboard. Each has an id, by which it keeps the focus.
"use strict";

/** `terms` are explained beside the label. */
function field(label, input, ...terms) {
  return h("div.field", h("div.label", h("label", { for: input.id }, label), help(...terms)), input);
}

/** Where a field says what is wrong with it. Gives the place, and a function that takes the message, or none. */
function faultOf(input) {
  const message = h("p.fault", { id: `${input.id}-fault`, "aria-live": "polite" });
  input.setAttribute("aria-describedby", message.id);
  return [message, (text) => { input.ariaInvalid = String(Boolean(text)); fill(message, text || null); }];
}

function toolbar(...controls) {
  return h("div.toolbar", controls);
}

/** A browser finds a name in a list by the letters that are typed within this time of each other. */
const TYPING_MS = 1000;

/** Drawing anew would end the typing of a name. So a typed choice waits for a pause, for Enter or Tab, or for a click. */
function menu(id, apply, ...items) {
  let timer = null;
  let isChanged = false;
  const settle = () => {
    clearTimeout(timer);
    timer = null;
    if (!isChanged || !list.isConnected) return;
    isChanged = false;
    apply(list.value);
  };
  const onkeydown = ({ key }) => {
    if (key === "Enter") settle();
    if (key === "Tab" && isChanged) setTimeout(keepingFocusBeside, 0, id, settle);
    if (key.length > 1 || (key === " " && timer === null)) return;
    clearTimeout(timer);
    timer = setTimeout(settle, TYPING_MS);
  };
  const onchange = () => {
    isChanged = true;
    if (timer === null) settle();
  };
  // Drawing anew while the button is still down would swallow the click.
  const onblur = () => isChanged && addEventListener("click", settle, { capture: true, once: true });
  const list = h("select", { id, onkeydown, onchange, onblur }, items);
  return list;
}

/** What has the focus may have no id. So after the drawing, the focus goes as many stops from this control as it was. */
function keepingFocusBeside(id, redraw) {
  const stops = () => [...document.querySelectorAll("a, button, input, select, summary, [tabindex]")].filter(({ tabIndex }) => tabIndex >= 0);
  const placeOf = (element) => stops().indexOf(element);
  const distance = placeOf(document.activeElement) - placeOf(document.getElementById(id));
  redraw();
  if (document.activeElement === main) stops()[placeOf(document.getElementById(id)) + distance]?.focus();
}

/** `options` are pairs of a value and its text. */
function select(key, label, options, value, { terms = [], changes = (own) => ({ [key]: own || null }) } = {}) {
  const items = options.map(([own, text]) => h("option", { value: own, selected: String(own) === String(value) }, text));
  return field(label, menu(key, (own) => choose(changes(own)), items), ...terms);
}

function segments(key, label, options, value, changes = (own) => ({ [key]: own })) {
  const items = options.map(([own, text], place) =>
    h("label",
      h("input", { type: "radio", name: key, id: `${key}-${place}`, value: own, checked: own === value, onchange: () => choose(changes(own)) }),
      h("span", text)));
  return h("div.field", h("div.label", label, help(key)), h("div.segments", { role: "radiogroup", "aria-label": label }, items));
}

// Each of these gives what is chosen, and the control that chooses it.

/** "" stands for all. */
function pickFilter(key, label, values, all = "All") {
  const value = chosen(key, values, { fallback: "" });
  // A filter may leave out the run that was chosen.
  const changes = (own) => ({ [key]: own || null, run: null });
  return [value, values.length > 1 && select(key, label, [["", all], ...values.map((own) => [own, own])], value, { changes })];
}

/** At first the protocol's 0.25, unless the `likely` entries have many more at another. With `orAll`, null stands for all. */
function pickTemperature(entries, { likely = entries, orAll = false } = {}) {
  const values = ascending(entries.map((entry) => entry.unmask_temp));
  const at = (value) => likely.filter((entry) => entry.unmask_temp === value).length * (value === 0.25 ? 1.5 : 1);
  const value = chosen("temp", values, { fallback: orAll ? null : most(values, at) });
  const options = [...(orAll ? [[null, "All"]] : []), ...values.map((own) => [own, String(own)])];
  return [value, (orAll || !isTuned(entries)) && segments("temp", "Noise (unmask_temp)", options, value)];
}

/** The compute audit follows a budget that is chosen here. A view that cannot show ANY gives its fallback for that. */
function pickLevel(entries, fallback, orAny = false) {
  const levels = [...levelsOf(entries), ...(orAny ? [ANY] : [])];
  const level = !orAny && state.choices.get("level") === ANY ? fallback : chosen("level", levels, { fallback, textOf: levelText });
  const options = levels.map((own) => [own, capitalised(levelText(own))]);
  return [level, levels.length > 0 && select("level", "Compute", options, level, { terms: ["compute"], changes: (own) => ({ level: own, budget: null }) })];
}

function pickMetric(entries) {
  const metrics = metricsOf(entries);
  const metric = chosen("metric", metrics, { fallback: metrics[0] ?? SITE.metrics[0], keyOf: ({ name }) => name, textOf: ({ label }) => label });
  const options = metrics.map(({ name, label }) => [name, label]);
  const control = select("metric", "Metric", options, metric.name, { terms: [metric.name], changes: (own) => ({ metric: own, sort: null, reversed: null }) });
  return [metric, [control, Boolean(metric.caveat) && h("p.warning", `${metric.caveat}.`)]];
}

/** At first that of the model which the leaderboard was narrowed to. */
function pickRun(board, runs = board.runs) {
  const size = (run) => entriesOf(board, run).length;
  const textOf = (run) => `${run.model} (${sourceOf(run).name}, ${sourceOf(run).tier})`;
  const hasLevel = (run) => entriesOf(board, run).some((entry) => entry.levels.includes(state.choices.get("level")));
  const fallback = most(runs, (run) => run.model === state.choices.get("model"), hasLevel, size);
  const run = chosen("run", runs, { fallback, keyOf: ({ id }) => id, textOf });
  return [run, select("run", "Model", runs.map((own) => [own.id, textOf(own)]), run.id)];
}

function pickBars(board) {
  const bars = chosen("bars", ["se", "ci"]);
  return [bars, !isReported(board) && segments("bars", "Error bars", [["se", "± 1 SE"], ["ci", "95%"]], bars)];
}
