// Showing the view that the address names.
"use strict";

const VIEWS = new Map(Object.entries({
  leaderboard: { tab: "Leaderboard", draw: leaderboardView, lead: "Strategies and models side by side, at one temperature." },
  pareto: { tab: "Pareto explorer", draw: paretoView, lead: "Fluency against closeness to human text. A low perplexity alone can mean repetition." },
  stochasticity: { tab: "Stochasticity lab", draw: stochasticityView, lead: "What noise on the unmasking order does, beside what the strategy does." },
  compute: { tab: "Compute audit", draw: computeView, lead: "Equal steps are not equal compute. Every NFE here was counted while the samples were made." },
  models: { tab: "Models", draw: modelsView, lead: "Each model's results, their evidence, and the commands that run them again." },
  protocol: { tab: "Protocol", draw: protocolView, lead: "What a sound comparison does, and how to read this site." },
  submit: { tab: "Submit", draw: submitView, lead: "A config and three commands put a model or a strategy on the leaderboard." },
  figures: { tab: "Figures", draw: figuresView, lead: "Each study's figures as vector PDFs, and its tables in LaTeX and Markdown." },
}));
const main = document.getElementById("main");

function render() {
  if (!VIEWS.has(state.view)) state.view = "leaderboard";
  const view = VIEWS.get(state.view);
  const focused = document.activeElement.id;
  const scrolled = [...main.querySelectorAll(".scroll")].map(({ scrollLeft }) => scrollLeft);
  const kept = { board: state.choices.get("board"), temp: state.choices.get("temp") };
  const tab = ([name, own]) => h("a", { id: `view-${name}`, href: address(name, kept), "aria-current": own === view && "page" }, own.tab);
  document.title = `${view.tab} · care-eval`;
  releaseCharts();
  fill(document.getElementById("views"), [...VIEWS].map(tab));
  fill(main, h("div.title", h("h1", view.tab), h("p", view.lead)), view.draw());
  main.querySelectorAll(".scroll").forEach((region, place) => (region.scrollLeft = scrolled[place] ?? 0));
  document.getElementById(focused)?.focus({ preventScroll: true });
}

function follow() {
  document.getElementById("reader").close();
  readAddress();
  releaseCharts();
  fill(main);
  render();
  scrollTo(0, 0);
}

addEventListener("hashchange", () => {
  follow();
  // The link that was followed is gone, unless it was a tab.
  if (document.activeElement === document.body) main.focus({ preventScroll: true });
});
document.getElementById("skip").addEventListener("click", () => main.focus());
document.getElementById("version").textContent = SITE.version;
follow();
