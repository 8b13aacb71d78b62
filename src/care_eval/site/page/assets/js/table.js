// Tables, and the columns that several views share.
"use strict";

/** A column has a `head`, a `cell(row)` and, if it holds no numbers, a `kind`. One with a `sort` can be sorted by. */
function table(label, columns, rows, rowClass = () => null) {
  const head = (column) => h("th", { scope: "col", class: column.kind, "aria-sort": column.sort?.direction },
    column.sort ? h("button.sort", { id: `sort-${column.sort.key}`, onclick: column.sort.apply }, column.head) : column.head);
  const body = rows.map((row) =>
    h("tr", { class: rowClass(row) }, columns.map((column) => h("td", { class: column.kind }, column.cell(row)))));
  return h("div.scroll", { role: "region", "aria-label": label, tabindex: 0 },
    h("table", h("thead", h("tr", columns.map(head))), h("tbody", body)));
}

/** A number that opens the samples behind it. Where the row has a button for that, Tab passes the number by. */
function number(entry, content, tabindex = -1) {
  if (!entry.cells?.length) return content;
  return h("button.number", { tabindex, title: "Read the samples", onclick: () => openReader(entry) }, content);
}

function metricColumn(metric) {
  return {
    head: metric.label + arrow(metric),
    cell: (entry) => {
      const estimate = entry.metrics[metric.name];
      const lacking = isShown(estimate?.seeds) && estimate.seeds < entry.cells?.length;
      return [number(entry, estimateLabel(estimate, metric)), lacking && h("span.error", `${estimate.seeds} of ${entry.cells.length} seeds`)];
    },
  };
}

const entryColumn = { head: "Strategy and model", kind: "entry", cell: entryLabel };
const temperatureColumn = { head: "unmask_temp", cell: (entry) => String(entry.unmask_temp) };

const nfeColumn = {
  head: "NFE",
  cell: (entry) => [
    number(entry, count(entry.nfe)),
    entry.saturated && h("span.error", { title: "The canvas was full before the steps ran out" }, "saturated"),
  ],
};

const samplesColumn = {
  head: h("span.unseen", "Samples"),
  cell: (entry) => entry.cells?.length > 0 &&
    h("button.small", { "aria-label": `Samples of ${entryText(entry)}`, onclick: () => openReader(entry) }, "Samples"),
};

/** Each row's mean and 95% interval on one scale, with the human reference's mean as a line. */
function intervalColumn(rows, metric, human) {
  const ends = rows.flatMap((row) => ["low", "mean", "high"].map((end) => row.metrics[metric.name]?.[end])).filter(isShown);
  const [least, greatest] = [Math.min(...ends), Math.max(...ends)];
  const share = (value) => (100 * (value - least)) / (greatest - least || 1);
  const cell = (row) => {
    const own = row.metrics[metric.name];
    if (!own) return null;
    const background = STRATEGIES.get(row.strategy)?.color;
    return [
      h("div.interval",
        human && h("i.human", { style: { left: `${share(human.mean)}%` } }),
        isShown(own.low) && h("i.span", { style: { background, left: `${share(own.low)}%`, right: `${100 - share(own.high)}%` } }),
        h("i.mean", { style: { background, left: `${share(own.mean)}%` } })),
      isShown(own.low) && h("span.error", intervalText(own.low, own.high, metric)),
    ];
  };
  const hasIntervals = rows.some((row) => isShown(row.metrics[metric.name]?.low));
  return { head: hasIntervals ? "95% interval" : h("span.unseen", "Plot"), kind: "plot", cell };
}

/** Entries with all of their metrics. */
function entriesTable(label, entries, ...further) {
  const counted = entries.some((entry) => isShown(entry.nfe));
  const columns = [entryColumn, temperatureColumn, ...(counted ? [nfeColumn] : []), ...qualityMetricsOf(entries).map(metricColumn)];
  return [table(label, [...columns, ...further, ...(counted ? [samplesColumn] : [])], entries), doubtNotes(entries)];
}
