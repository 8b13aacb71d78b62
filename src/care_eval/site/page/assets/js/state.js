// What is chosen. The address has what the view in sight shows, as #view?key=value, so that it can be linked to. The
// choices of other views are kept in the browser's history, so that a change of view, Back and a reload keep them too.
"use strict";

// Each key with what a notice calls it.
const OF_A_BOARD = {
  level: "compute", budget: "budget", temp: "unmask_temp", metric: "metric", model: "model", run: "model's run",
  tier: "tier", highlight: "strategy", grid: "part of the study", search: "search", study: "study",
};
const OF_THE_READER = { entry: "result", seed: "seed", sample: "sample", step: "step" };
const KEYS = {
  ...OF_A_BOARD, ...OF_THE_READER, board: "board", page: "model", sort: "order", reversed: "order",
  bars: "error bar", scale: "scale",
};
/** The defaults of these depend on what else the site holds. So the address names them, and outlasts the next build. */
const ALWAYS_NAMED = ["board", "study", "run", "level", "temp"];
const state = { view: "", choices: new Map(), defaults: new Map(), notices: new Set(), editing: null };

const without = (keys) => Object.fromEntries(Object.keys(keys).map((key) => [key, null]));

function readAddress() {
  const [view, ...query] = location.hash.slice(1).split("?");
  state.view = view || "leaderboard";
  if (!VIEWS.has(state.view)) {
    notice("page", state.view, "the leaderboard");
    state.view = "leaderboard";
  }
  state.choices = new Map(history.state);
  for (const [key, value] of new URLSearchParams(query.join("?"))) {
    if (Object.hasOwn(KEYS, key)) state.choices.set(key, value);
    else notice("choice", key);
  }
  state.defaults.clear();
  state.editing = null;
}

function writeAddress() {
  history.replaceState([...state.choices], "", address(state.view));
}

/** The present choices with these changes, in which null removes one. */
function changed(changes) {
  const leavesBoard = "board" in changes && changes.board !== (state.choices.get("board") ?? SITE.boards[0].id);
  const choices = { ...Object.fromEntries(state.choices), ...(leavesBoard && without(OF_A_BOARD)), ...changes };
  return new Map(Object.entries(choices).filter(([, value]) => value !== null).map(([key, value]) => [key, String(value)]));
}

function address(view, changes = {}) {
  const defaults = view === state.view ? state.defaults : [["board", SITE.boards[0].id]];
  const choices = new Map([...defaults, ...changed(changes)]);
  const keys = [...VIEWS.get(view).keys, ...Object.keys(OF_THE_READER)].filter((key) => choices.has(key));
  const query = new URLSearchParams(keys.map((key) => [key, choices.get(key)]));
  return keys.length ? `#${view}?${query}` : `#${view}`;
}

/** What decides the page behind the reader. */
function pageAddress() {
  return address(state.view, without(OF_THE_READER));
}

/** A link to a view. Its address is renewed on use, since typing changes the choices without drawing anew. */
function link(selector, view, changes, ...children) {
  const all = { ...without(OF_THE_READER), page: null, ...changes };
  const renew = ({ currentTarget }) => (currentTarget.href = address(view, all));
  const onclick = (event) => {
    // With a key held, the browser opens the link elsewhere.
    if (event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
    event.preventDefault();
    choose(all, view);
  };
  return h(selector, { href: address(view, all), onclick, onpointerdown: renew, onfocus: renew }, children);
}

/** The option that is chosen. A choice that names none of them gives the fallback, and a notice. */
function chosen(key, options, { fallback = options[0], keyOf = String, textOf = keyOf } = {}) {
  const found = options.find((option) => keyOf(option) === state.choices.get(key));
  if (found !== undefined) return found;
  const hasFallback = isShown(fallback) && fallback !== "";
  if (state.choices.has(key)) notice(KEYS[key], state.choices.get(key), hasFallback && textOf(fallback));
  else if (ALWAYS_NAMED.includes(key) && options.includes(fallback)) state.defaults.set(key, keyOf(fallback));
  return fallback;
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

/** Back returns to what is shown now, unless the changes change nothing. */
function addToHistory(changes, view) {
  const next = address(view, changes);
  if (next !== address(state.view)) history.pushState(null, "", next);
}

function choose(changes, view = state.view) {
  addToHistory(changes, view);
  Object.assign(state, { view, choices: changed(changes), editing: null });
  draw();
}

/** For a change that its caller has drawn, and that is no step for Back. */
function amend(changes) {
  state.choices = changed(changes);
  state.drawn = pageAddress();
  writeAddress();
}

/** For what is typed or dragged, which its caller draws. All changes until the field is done with are one step for Back. */
function remember(changes) {
  const [key] = Object.keys(changes);
  if (state.editing !== key) addToHistory(changes, state.view);
  state.editing = key;
  amend(changes);
}

addEventListener("change", () => (state.editing = null));
