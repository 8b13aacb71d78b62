// Tables, and the columns that several views share.
"use strict";

/**
 * A column has a `head`, a `cell(row)` and, if it holds no numbers, a `kind`. It may have `terms` to explain and a `sort`.
 * On a phone each row is a card, whose cells take the heads as their labels. False stands for no column.
 */
function table(label, columnsOrFalse, rows, rowClass = () => null) {
  const columns = columnsOrFalse.flat(Infinity).filter(Boolean);
  const head = ({ head, kind, sort, terms = [] }) => h("th", { scope: "col", class: kind, "aria-sort": sort?.direction },
    sort ? h("button.sort", { id: `sort-${sort.key}`, onclick: sort.apply }, head) : head, help(...terms));
  const body = rows.map((row) =>
    h("tr", { class: rowClass(row) }, columns.map((column) => h("td", { class: column.kind, "data-label": column.head }, column.cell(row)))));
  return h("div.scroll", { role: "region", "aria-label": label, tabindex: 0 },
    h("table", h("thead", h("tr", columns.map(head))), h("tbody", body)));
}

/** A number that opens what lies behind it. Where the row has a button for that, Tab passes the number by. */
function number(entry, content, tabindex = -1) {
  if (!entry.cells?.length) return content;
  return h("button.number", { tabindex, title: `Open its ${readerName(entry).toLowerCase()}`, onclick: () => openReader(entry) }, content);
}

function metricColumn(metric) {
  return {
    head: metric.label + arrow(metric),
    terms: [metric.name],
    cell: (entry) => {
      const estimate = entry.metrics[metric.name];
      const lacking = isShown(estimate?.seeds) && estimate.seeds < entry.cells?.length;
      return [number(entry, estimateLabel(estimate, metric)), lacking && h("span.error", `${estimate.seeds} of ${entry.cells.length} seeds`)];
    },
  };
}

const entryColumn = { head: "Strategy and model", kind: "entry", terms: ["strategy"], cell: entryLabel };
const temperatureColumn = { head: "unmask_temp", terms: ["temp"], cell: (entry) => String(entry.unmask_temp) };

/** With the status within the level's budget, if it is one. */
function nfeColumn(entries, level = ANY) {
  const cell = (entry) => {
    const status = entry.id && (statusAt(entry, level) ?? (entry.saturated && "saturated"));
    const said = Boolean(status) && status !== "matched" && h("span.error", term(status, meaningOf(status) ?? meaningOf("status")));
    return [number(entry, count(entry.nfe)), said];
  };
  return entries.some((entry) => isShown(entry.nfe)) && { head: "NFE", terms: ["nfe"], cell };
}

function flopsColumn(entries) {
  return entries.some((entry) => isShown(entry.flops)) && { head: "FLOPs", terms: ["flops"], cell: (entry) => flopsText(entry.flops) };
}

function conclusionColumn(cell) {
  return { head: "Conclusion", kind: "conclusion", terms: ["conclusion"], cell };
}

function verdictColumn(metric, cell) {
  return { head: `Verdict in ${metric.label} alone`, kind: "verdict", terms: ["verdict", "size"], cell };
}

/** Each row's mean and 95% interval on one scale, with the human reference's mean as a line. */
function intervalColumn(rows, metric, human) {
  const ends = rows.flatMap((row) => ["low", "mean", "high"].map((end) => row.metrics[metric.name]?.[end])).filter(isShown);
  const [least, greatest] = [Math.min(...ends), Math.max(...ends)];
  const share = (value) => (100 * (value - least)) / (greatest - least || 1);
  const cell = (row) => {
    const own = row.metrics[metric.name];
    if (!own) return null;
    const background = row.color;
    return [
      h("div.interval",
        human && h("i.human", { style: { left: `${share(human.mean)}%` } }),
        isShown(own.low) && h("i.span", { style: { background, left: `${share(own.low)}%`, right: `${100 - share(own.high)}%` } }),
        h("i.mean", { style: { background, left: `${share(own.mean)}%` } })),
      isShown(own.low) && h("span.error", intervalText(own.low, own.high, metric)),
    ];
  };
  const hasIntervals = rows.some((row) => isShown(row.metrics[metric.name]?.low));
  return { head: hasIntervals ? "95% interval" : "Plot", kind: "plot", terms: hasIntervals ? ["interval"] : [], cell };
}

/** Entries with all of their metrics. */
function entriesTable(label, entries, ...further) {
  const columns = [entryColumn, temperatureColumn, nfeColumn(entries), flopsColumn(entries), qualityMetricsOf(entries).map(metricColumn), further];
  return [table(label, columns, entries), doubtNotes(entries)];
}
