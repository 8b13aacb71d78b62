// What is chosen lives in the address, as #view?key=value, so that any state can be linked to and gone back to.
"use strict";

// Each key with what a notice calls it. A key lasts through every change of view, but for those of what is open.
const OF_A_BOARD = {
  level: "compute", budget: "budget", temp: "unmask_temp", metric: "metric", model: "model", run: "model's run",
  tier: "tier", highlight: "strategy", grid: "grid", search: "search", study: "study",
};
const OF_THE_READER = { entry: "result", seed: "seed", sample: "sample", step: "step" };
const KEYS = {
  ...OF_A_BOARD, ...OF_THE_READER, board: "board", page: "model", sort: "order", reversed: "order",
  bars: "error bar", scale: "scale",
};
const state = { view: "", choices: new URLSearchParams(), notices: new Set() };

const without = (keys) => Object.fromEntries(Object.keys(keys).map((key) => [key, null]));

function readAddress() {
  const [view, ...query] = location.hash.slice(1).split("?");
  Object.assign(state, { view: view || "leaderboard", choices: new URLSearchParams(query.join("?")) });
}

/** The present choices with these changes, in which null removes one. */
function address(view, changes = {}) {
  const leavesBoard = "board" in changes && changes.board !== (state.choices.get("board") ?? SITE.boards[0].id);
  const choices = { ...Object.fromEntries(state.choices), ...(leavesBoard && without(OF_A_BOARD)), ...changes };
  const query = String(new URLSearchParams(Object.entries(choices).filter(([, value]) => value !== null)));
  return `#${view}${query && "?"}${query}`;
}

/** A link to a view. Its address is renewed on use, since typing changes the choices without drawing anew. */
function link(selector, view, changes, ...children) {
  const href = () => address(view, { ...without(OF_THE_READER), page: null, ...changes });
  const renew = ({ currentTarget }) => (currentTarget.href = href());
  return h(selector, { href: href(), onclick: renew, onpointerdown: renew }, children);
}

/** The option that the address names. One that it names in vain gives the fallback, and a notice. */
function chosen(key, options, { fallback = options[0], keyOf = String, textOf = keyOf } = {}) {
  const found = options.find((option) => keyOf(option) === state.choices.get(key));
  if (found === undefined && state.choices.has(key)) notice(KEYS[key], state.choices.get(key), isShown(fallback) && fallback !== "" && textOf(fallback));
  return found ?? fallback;
}

function notice(noun, asked, instead) {
  state.notices.add(`There is no ${noun} “${asked}” here${instead ? `, so this shows ${instead}` : ""}.`);
}

/** Takes the notices that drawing has left. */
function noticeList() {
  const lines = [...state.notices];
  state.notices.clear();
  return lines.map((line) => h("p.warning", { role: "alert" }, line));
}

/** For what is typed or dragged, which would flood the history. Whoever calls it has drawn the change. */
function remember(changes) {
  history.replaceState(null, "", address(state.view, changes));
  readAddress();
  state.drawn = pageAddress();
}

function choose(changes) {
  const next = address(state.view, changes);
  if (next !== location.hash) history.pushState(null, "", next);
  follow();
}

/** What decides the page behind the reader. */
function pageAddress() {
  return address(state.view, without(OF_THE_READER));
}
