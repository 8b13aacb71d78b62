"use strict";

function figuresView() {
  const studies = SITE.sources.filter(({ figures, tables }) => figures.length + tables.length);
  if (!studies.length) return card(null, empty("Figures and tables come from studies, and this site was built without any. A submission has none."));
  const board = SITE.boards.find(({ id }) => id === state.choices.get("board")) ?? SITE.boards[0];
  const ofBoard = board.runs.map(sourceOf).find((source) => studies.includes(source));
  const study = chosen("study", studies, { fallback: ofBoard ?? studies[0], keyOf: ({ id }) => id, textOf: ({ name }) => name });
  const path = (file) => `assets/studies/${study.id}/${file}`;
  const figure = ({ name, caption, pages, width, height }) => h("figure.card",
    h("a", { href: path(`${name}.png`), tabindex: -1 }, h("img", { src: path(`${name}.png`), alt: caption, width, height, loading: "lazy" })),
    h("figcaption",
      h("p.buttons", h("b", name), tierBadge(study.tier),
        h("a", { href: path(`${name}.pdf`), "aria-label": `Open ${name} as PDF` }, pages > 1 ? `Open its ${pages} pages` : "Open"), saveButton(study, `${name}.pdf`, "Save PDF")),
      h("p.note", caption)));
  const save = (file) => saveButton(study, file, file.endsWith(".tex") ? "Save LaTeX" : "Save Markdown");
  const columns = [
    { head: "Table", kind: "text", cell: ({ name }) => h("b", name) },
    { head: "Files", kind: "text", cell: ({ files }) => h("div.buttons", files.map(save)) },
    { head: "Content", kind: "prose", cell: ({ caption }) => caption },
  ];
  return [
    toolbar(select("study", "Study", studies.map(({ id, name }) => [id, name]), study.id)),
    study.figures.length ? h("div.gallery", study.figures.map(figure)) : card(null, empty("This study's figures had not been built when the site was.")),
    study.tables.length > 0 && card(["Tables ", tierBadge(study.tier)], table("Tables", columns, study.tables)),
  ];
}
