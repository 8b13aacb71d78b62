// What is chosen lives in the address, as #view?key=value, so that any state can be linked to.
"use strict";

const state = { view: "", choices: new URLSearchParams() };

function readAddress() {
  const [view, query] = location.hash.slice(1).split("?");
  Object.assign(state, { view, choices: new URLSearchParams(query) });
}

function address(view, choices = {}) {
  const query = String(new URLSearchParams(Object.entries(choices).filter(([, value]) => value !== null)));
  return `#${view}${query && "?"}${query}`;
}

/** The option that the address names, or else the fallback. */
function chosen(key, options, fallback = options[0], valueOf = String) {
  return options.find((option) => valueOf(option) === state.choices.get(key)) ?? fallback;
}

/** Null removes a choice. */
function remember(changes) {
  history.replaceState(null, "", address(state.view, { ...Object.fromEntries(state.choices), ...changes }));
  readAddress();
}

function choose(changes) {
  remember(changes);
  render();
}
