// Showing what the address names.
"use strict";

/** A view's `keys` are the choices that it reads. */
const VIEWS = new Map(Object.entries({
  leaderboard: {
    tab: "Leaderboard", draw: leaderboardView, keys: ["board", "level", "temp", "metric", "model", "tier", "run", "search", "sort", "reversed"],
    lead: "Is a way of decoding better than the baseline, at the same compute and the same randomness?",
  },
  pareto: {
    tab: "Pareto explorer", draw: paretoView, keys: ["board", "temp", "model", "highlight", "bars", "scale"],
    lead: "Fluency against closeness to human text. A low perplexity alone can mean repetition.",
  },
  stochasticity: {
    tab: "Stochasticity lab", draw: stochasticityView, keys: ["board", "run", "level", "temp", "metric", "bars", "grid"],
    lead: "What noise on the unmasking order does, beside what the strategy does.",
  },
  compute: {
    tab: "Compute audit", draw: computeView, keys: ["board", "run", "level", "budget", "temp", "metric", "bars"],
    lead: "Equal steps are not equal compute. Every cost here was counted while the samples were made.",
  },
  models: { tab: "Models", draw: modelsView, keys: ["page"], lead: "Each model's results, their evidence, and the commands that run them again." },
  protocol: { tab: "Protocol", draw: protocolView, keys: [], lead: "What a sound comparison does, and what the words on this site mean." },
  submit: { tab: "Submit", draw: submitView, keys: ["board"], lead: "A config and a few commands put a model or a strategy on the leaderboard." },
  figures: { tab: "Figures", draw: figuresView, keys: ["study"], lead: "Each study's figures as vector PDFs, and its tables in LaTeX and Markdown." },
}));
const main = document.getElementById("main");

function drawPage() {
  const view = VIEWS.get(state.view);
  const place = `${view.tab} ${state.choices.get("page")}`;
  const scrolled = place === state.place ? [...main.querySelectorAll(".scroll")].map(({ scrollLeft }) => scrollLeft) : [];
  const tab = ([name, own]) => Object.assign(link("a", name, {}, own.tab), { id: `view-${name}`, ariaCurrent: own === view ? "page" : null });
  document.title = `${view.tab} · care-eval`;
  releaseCharts();
  state.defaults.clear();
  const content = view.draw();
  fill(document.getElementById("views"), [...VIEWS].map(tab));
  fill(main, h("div.title", h("h1", view.tab), h("p", view.lead)), noticeList(), content);
  main.querySelectorAll(".scroll").forEach((region, index) => (region.scrollLeft = scrolled[index] ?? 0));
  if (place !== state.place) scrollTo(0, 0);
  Object.assign(state, { place, drawn: pageAddress() });
}

function draw() {
  const focused = document.activeElement;
  // The page stays as it is under a reader, and so keeps its zoom and the button that opened it.
  if (state.drawn !== pageAddress()) drawPage();
  drawReader();
  writeAddress();
  if (!focused.isConnected) (document.getElementById(focused.id) ?? main).focus({ preventScroll: true });
}

function follow() {
  readAddress();
  draw();
}

// It also comes when the address is edited, and before the browser scrolls back to where the page was.
addEventListener("popstate", follow);
document.getElementById("skip").addEventListener("click", () => main.focus());
document.getElementById("version").textContent = SITE.version;
follow();
