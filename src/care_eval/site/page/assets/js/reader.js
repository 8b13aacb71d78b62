// The dialog with what lies behind an entry's numbers: its seeds, its samples and their replays.
"use strict";

function openReader(entry) {
  const dialog = document.getElementById("reader");
  const source = sourceOf(entry);
  const samples = h("div");
  const showSeed = (place) => fill(samples, cellSamples(source, entry.cells[place]));
  fill(dialog,
    h("header",
      h("div", h("h2", { id: "reader-title" }, entryText(entry)), h("p.note", tierBadge(source.tier), ` ${source.name}. ${source.evidence}`)),
      h("button", { autofocus: true, onclick: () => dialog.close() }, "Close")),
    entry.cells.length > 0
      ? [seedsTable(entry), segments("seed", "Samples of the seed", entry.cells.map(({ seed }, place) => [place, String(seed)]), 0, showSeed), samples]
      : entriesTable("The reported numbers", [entry]));
  if (entry.cells.length) showSeed(0);
  dialog.onclose = () => dialog.open || fill(dialog);
  dialog.showModal();
}

function seedsTable(entry) {
  const metrics = metricsOf([entry]);
  const rows = [
    ...entry.cells.map(({ seed, values }) => [String(seed), count(values.nfe), ...metrics.map((metric) => fixed(values[metric.name], metric))]),
    ["Mean", count(entry.nfe), ...metrics.map((metric) => estimateLabel(entry.metrics[metric.name], metric))],
    ["95%", "", ...metrics.map((metric) => intervalText(entry.metrics[metric.name].low, entry.metrics[metric.name].high, metric))],
  ];
  const columns = ["Seed", "NFE", ...metrics.map(({ label }) => label)];
  return table("Each seed's numbers", columns.map((head, place) => ({ head, kind: place ? null : "text", cell: (row) => row[place] })), rows);
}

function cellSamples(source, cell) {
  const notes = Boolean(cell.notes) && h("p.note", `Notes on this seed: ${cell.notes}.`);
  if (!source.sampled.includes(cell.id)) return [notes, h("p.empty", "The site was built without this cell's samples.")];
  const list = h("div", h("p.empty", "Loading…"));
  loadScript(`assets/samples/${source.id}/${cell.id}.js`, "SAMPLES").then(
    (samples) => fill(list, sampleList(samples, cell)),
    (error) => fill(list, h("p.empty", error.message)));
  return [notes, list];
}

function sampleList(samples, cell) {
  const stage = h("section.stage");
  const start = (sample) => fill(stage, h("h3", `Replay of prompt ${sample.prompt_id}`), replay(sample, cell.values.steps));
  const restart = (sample) => {
    start(sample).scrollIntoView({ block: "center" });
    stage.querySelector("button").focus();
  };
  const item = (sample) => h("li.sample",
    h("p.about",
      h("b", `Prompt ${sample.prompt_id}`), `NFE ${sample.nfe}, ${plural(sample.remasks, "remask")}`,
      sample.rejected && h("span.badge.loss", "left out by the English filter"),
      isShown(sample.mark) && h("span.badge", `score ${Number(sample.mark.toFixed(3))}`),
      sample.flips && h("button.small", { "aria-label": `Replay prompt ${sample.prompt_id}`, onclick: () => restart(sample) }, "Replay")),
    h("p.passage", h("span.prefix", sample.prefix), h("mark", sample.text)),
    Boolean(sample.reference) && h("details", h("summary", "The reference"), h("p.passage", sample.reference)));
  const traced = samples.find((sample) => sample.flips);
  return [
    traced && start(traced),
    h("h3", samples.length < cell.n ? `The first ${samples.length} of ${cell.n} samples` : `All ${plural(cell.n, "sample")}`),
    h("ol.samples", samples.map(item)),
  ];
}
