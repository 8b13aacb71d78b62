// Labelled controls on the browser's own inputs, which work by keyboard. Each has an id, by which it keeps the focus.
"use strict";

function field(label, input) {
  return h("div.field", h("label", { for: input.id }, label), input);
}

function toolbar(...controls) {
  return h("div.toolbar", controls);
}

/** `options` are pairs of a value and its text. */
function select(key, label, options, value) {
  const items = options.map(([own, text]) => h("option", { value: own, selected: String(own) === String(value) }, text));
  return field(label, h("select", { id: key, onchange: ({ target }) => choose({ [key]: target.value || null }) }, items));
}

function segments(key, label, options, value, onchange = (own) => choose({ [key]: own })) {
  const items = options.map(([own, text], place) =>
    h("label",
      h("input", { type: "radio", name: key, id: `${key}-${place}`, value: own, checked: own === value, onchange: () => onchange(own) }),
      h("span", text)));
  return h("fieldset.field", h("legend", label), h("div.segments", items));
}

// Each of these gives what is chosen, and the control that chooses it.

/** "" stands for all. */
function pickFilter(key, label, values, all = "All") {
  const value = chosen(key, values, "");
  return [value, values.length > 1 && select(key, label, [["", all], ...values.map((own) => [own, own])], value)];
}

/** At first the protocol's 0.25, unless another value has many more entries. With `orAll`, null stands for all. */
function pickTemperature(entries, orAll = false) {
  const values = ascending(entries.map((entry) => entry.unmask_temp));
  const at = (value) => entries.filter((entry) => entry.unmask_temp === value).length * (value === 0.25 ? 1.5 : 1);
  const value = chosen("temp", values, orAll ? null : most(values, at));
  const options = [...(orAll ? [[null, "All"]] : []), ...values.map((own) => [own, String(own)])];
  return [value, segments("temp", "unmask_temp", options, value)];
}

function pickMetric(entries) {
  const metrics = metricsOf(entries);
  const metric = chosen("metric", metrics, metrics[0] ?? SITE.metrics[0], ({ name }) => name);
  return [metric, select("metric", "Metric", metrics.map(({ name, label }) => [name, label]), metric.name)];
}

function pickRun(board) {
  const size = (run) => board.entries.filter((entry) => entry.run === run.id).length;
  const run = chosen("run", board.runs, most(board.runs, size), ({ id }) => id);
  const options = board.runs.map((own) => [own.id, `${own.model} (${sourceOf(own).name}, ${sourceOf(own).tier})`]);
  return [run, select("run", "Model", options, run.id)];
}

function pickBars(board) {
  const bars = chosen("bars", ["se", "ci"]);
  return [bars, !isReported(board) && segments("bars", "Error bars", [["se", "± 1 SE"], ["ci", "95%"]], bars)];
}
