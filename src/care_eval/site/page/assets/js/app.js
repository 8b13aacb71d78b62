// Showing what the address names.
"use strict";

const VIEWS = new Map(Object.entries({
  leaderboard: { tab: "Leaderboard", draw: leaderboardView, lead: "Is a way of decoding better than the baseline, at the same compute and the same randomness?" },
  pareto: { tab: "Pareto explorer", draw: paretoView, lead: "Fluency against closeness to human text. A low perplexity alone can mean repetition." },
  stochasticity: { tab: "Stochasticity lab", draw: stochasticityView, lead: "What noise on the unmasking order does, beside what the strategy does." },
  compute: { tab: "Compute audit", draw: computeView, lead: "Equal steps are not equal compute. Every cost here was counted while the samples were made." },
  models: { tab: "Models", draw: modelsView, lead: "Each model's results, their evidence, and the commands that run them again." },
  protocol: { tab: "Protocol", draw: protocolView, lead: "What a sound comparison does, and what the words on this site mean." },
  submit: { tab: "Submit", draw: submitView, lead: "A config and a few commands put a model or a strategy on the leaderboard." },
  figures: { tab: "Figures", draw: figuresView, lead: "Each study's figures as vector PDFs, and its tables in LaTeX and Markdown." },
}));
const main = document.getElementById("main");

function drawPage() {
  const view = VIEWS.get(state.view) ?? VIEWS.get("leaderboard");
  if (!VIEWS.has(state.view)) notice("page", state.view, "the leaderboard");
  for (const key of state.choices.keys()) if (!Object.hasOwn(KEYS, key)) notice("choice", key);
  const place = `${view.tab} ${state.choices.get("page")}`;
  const scrolled = place === state.place ? [...main.querySelectorAll(".scroll")].map(({ scrollLeft }) => scrollLeft) : [];
  const tab = ([name, own]) => Object.assign(link("a", name, {}, own.tab), { id: `view-${name}`, ariaCurrent: own === view ? "page" : null });
  document.title = `${view.tab} · care-eval`;
  releaseCharts();
  fill(document.getElementById("views"), [...VIEWS].map(tab));
  const content = view.draw();
  fill(main, h("div.title", h("h1", view.tab), h("p", view.lead)), noticeList(), content);
  main.querySelectorAll(".scroll").forEach((region, index) => (region.scrollLeft = scrolled[index] ?? 0));
  if (place !== state.place) scrollTo(0, 0);
  Object.assign(state, { place, drawn: pageAddress() });
}

function follow() {
  const focused = document.activeElement;
  readAddress();
  // The page stays as it is under a reader, and so keeps its zoom and the button that opened it.
  if (state.drawn !== pageAddress()) drawPage();
  drawReader();
  if (!focused.isConnected) (document.getElementById(focused.id) ?? main).focus({ preventScroll: true });
}

addEventListener("hashchange", follow);
document.getElementById("skip").addEventListener("click", () => main.focus());
document.getElementById("version").textContent = SITE.version;
follow();
