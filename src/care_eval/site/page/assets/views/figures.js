"use strict";

function figuresView() {
  const studies = SITE.sources.filter(({ figures, tables }) => figures.length + tables.length);
  if (!studies.length) return card(null, h("p.empty", "Figures come from studies, and this site was built without one."));
  const study = chosen("study", studies, studies[0], ({ id }) => id);
  const path = (file) => `assets/studies/${study.id}/${file}`;
  const figure = ({ name, caption, pages, width, height }) => h("figure.card",
    h("a", { href: path(`${name}.png`), tabindex: -1 }, h("img", { src: path(`${name}.png`), alt: caption, width, height, loading: "lazy" })),
    h("figcaption",
      h("p", h("b", name), " ", tierBadge(study.tier), " ", h("a", { href: path(`${name}.pdf`), "aria-label": `${name} as PDF` }, pages > 1 ? `PDF, ${pages} pages` : "PDF")),
      h("p.note", caption)));
  const link = (file) => [h("a", { href: path(file), download: file, "aria-label": file }, file.endsWith(".tex") ? "LaTeX" : "Markdown"), " "];
  const columns = [
    { head: "Table", kind: "text", cell: ({ name }) => h("b", name) },
    { head: "Files", kind: "text", cell: ({ files }) => files.map(link) },
    { head: "Content", kind: "prose", cell: ({ caption }) => caption },
  ];
  return [
    toolbar(select("study", "Study", studies.map(({ id, name }) => [id, name]), study.id)),
    h("div.gallery", study.figures.map(figure)),
    study.tables.length > 0 && card(["Tables ", tierBadge(study.tier)], table("Tables", columns, study.tables)),
  ];
}
