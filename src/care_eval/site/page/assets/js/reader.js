// The dialog with what lies behind an entry's numbers: its seeds, its samples and their replays.
"use strict";

const reader = document.getElementById("reader");
const loadedSamples = new Map();

const sampledCells = (entry) => entry.cells.filter(({ id }) => sourceOf(entry).sampled.includes(id));
/** What the reader has to show, so that no button promises samples that the site lacks. */
const readerName = (entry) => (sampledCells(entry).length ? "Samples" : "Seeds");

function readerButton(entry) {
  const name = readerName(entry);
  return entry.cells.length > 0 && h("button.small", { "aria-label": `${name} of ${entryText(entry)}`, onclick: () => openReader(entry) }, name);
}

function openReader(entry) {
  choose({ ...without(OF_THE_READER), entry: entry.id });
}

// Escape closes the dialog without asking.
reader.addEventListener("close", () => !reader.open && ENTRIES.has(state.choices.get("entry")) && choose(without(OF_THE_READER)));

function drawReader() {
  const entry = chosen("entry", [...ENTRIES.values()], { fallback: null, keyOf: ({ id }) => id });
  main.querySelector(".reader-notice")?.remove();
  if (!entry) {
    if (state.notices.size) main.firstElementChild.after(h("div.reader-notice", noticeList()));
    reader.close();
    fill(reader);
    return;
  }
  const source = sourceOf(entry);
  const content = entry.cells.length ? [seedsTable(entry), samplesOf(entry)] : entriesTable("The reported numbers", [entry]);
  fill(reader,
    h("header",
      h("div", h("h2", { id: "reader-title" }, entryText(entry)), h("p.note", tierBadge(source.tier), ` ${source.name}. ${source.evidence}`)),
      h("button", { id: "reader-close", autofocus: true, onclick: () => choose(without(OF_THE_READER)) }, "Close")),
    noticeList(), content);
  if (!reader.open) reader.showModal();
}

function seedsTable(entry) {
  const metrics = metricsOf([entry]);
  const rows = [
    ...entry.cells.map(({ seed, values }) => [`Seed ${seed}`, count(values.nfe), ...metrics.map((metric) => fixed(values[metric.name], metric))]),
    ["Mean", count(entry.nfe), ...metrics.map((metric) => estimateLabel(entry.metrics[metric.name], metric))],
    ["95% interval", null, ...metrics.map((metric) => intervalText(entry.metrics[metric.name].low, entry.metrics[metric.name].high, metric))],
  ];
  const heads = [{ head: "Run", kind: "text" }, { head: "NFE", terms: ["nfe"] }, ...metrics.map(({ name, label }) => ({ head: label, terms: [name] }))];
  const notes = entry.cells.filter(({ notes }) => notes).map(({ seed, notes }) => h("p.note", `Seed ${seed}: ${notes}.`));
  // On a phone they would push the samples far down.
  return h("details", { open: innerWidth > PHONE || !sampledCells(entry).length }, h("summary", "Each seed's numbers"),
    table("Each seed's numbers", heads.map((head, place) => ({ ...head, cell: (row) => row[place] })), rows), notes);
}

function samplesOf(entry) {
  const cells = sampledCells(entry);
  if (!cells.length) {
    return empty("The site was built without these samples: its publisher left them out, or had only the tables. ",
      link("a", "models", { page: entry.model }, "The model's page"), " has the command that makes them.");
  }
  const cell = chosen("seed", cells, { keyOf: ({ seed }) => String(seed), textOf: ({ seed }) => `seed ${seed}` });
  const list = h("div", empty("Loading…"));
  const file = `assets/samples/${entry.source}/${cell.id}.js`;
  if (!loadedSamples.has(file)) loadedSamples.set(file, loadScript(file, "SAMPLES"));
  loadedSamples.get(file).then((samples) => list.isConnected && drawSamples(list, samples, cell), (error) => fill(list, empty(error.message)));
  const seeds = cells.map(({ seed }) => [seed, String(seed)]);
  return [segments("seed", "Samples of the seed", seeds, cell.seed, (seed) => ({ seed, sample: null, step: null })), list];
}

function drawSamples(list, samples, cell) {
  const asked = chosen("sample", samples, { fallback: null, keyOf: ({ prompt_id }) => String(prompt_id) });
  const played = asked?.flips ? asked : samples.find((sample) => sample.flips);
  const stage = played && h("section.stage", h("h3", `Replay of prompt ${played.prompt_id}`), replay(played, cell.values.steps));
  const replays = samples.filter((sample) => sample.flips).length;
  const item = (sample) => {
    const choice = { seed: cell.seed, sample: sample.prompt_id, step: null };
    const replaced = sample.flips && takenBackIn(sample) - sample.remasks;
    return h("li.sample", { "aria-current": sample === asked && "true", tabindex: -1 },
      h("p.about",
        link("a", state.view, { entry: state.choices.get("entry"), page: state.choices.get("page") ?? null, ...choice }, `Prompt ${sample.prompt_id}`), `NFE ${sample.nfe}, ${plural(sample.remasks, "remask")}${replaced > 0 ? `, ${replaced} replaced` : ""}`,
        sample.rejected && h("span.badge.loss", "left out by the English filter"),
        isShown(sample.mark) && h("span.badge", `score ${Number(sample.mark.toFixed(3))}`),
        sample.flips
          ? h("button.small", { "aria-label": `Replay prompt ${sample.prompt_id}`, onclick: () => choose(choice) }, "Replay")
          : h("span.muted", `No replay: steps were stored for only ${plural(replays, "sample")} here`)),
      h("p.passage", h("span.prefix", sample.prefix), h("mark", sample.text)),
      Boolean(sample.reference) && h("details", h("summary", "The reference"), h("p.passage", sample.reference)));
  };
  const heading = samples.length < cell.n ? `The first ${samples.length} of ${cell.n} samples` : `All ${plural(cell.n, "sample")}`;
  fill(list, noticeList(), stage, h("h3", heading), h("p.note", "The prompt is grey, and what the model wrote is marked."), h("ol.samples", samples.map(item)));
  if (!asked) return;
  const shown = asked === played ? stage : list.querySelector("[aria-current]");
  shown.scrollIntoView();
  (shown.querySelector("#replay-play") ?? shown).focus({ preventScroll: true });
}
