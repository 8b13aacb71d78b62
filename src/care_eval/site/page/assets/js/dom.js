// Building elements. A string always becomes a text node, so nothing in the data can become markup.
"use strict";

/** The width up to which the styles lay a page out for a phone. */
const PHONE = 760;

/** `h("p.note", {id: "x", onclick: f}, "text", child)`. The attributes may be left out, and so may any child. */
function h(selector, ...parts) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  const attributes = parts[0]?.constructor === Object ? parts.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name === "style") Object.assign(element.style, value);
    else if (isShown(value)) element.setAttribute(name, value === true ? "" : value);
  }
  element.classList.add(...classes);
  return fill(element, parts);
}

function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter(isShown));
  return element;
}

function isShown(value) {
  return value !== null && value !== undefined && value !== false;
}

function card(title, ...children) {
  return h("section.card", title && h("h2", title), children);
}

function template(id) {
  return document.getElementById(id).content.cloneNode(true);
}

function isWebAddress(text) {
  return /^https?:\/\/[^\s/]\S*$/i.test(text);
}

/** A link for a web address, and plain text for anything else. */
function linkIfWeb(text) {
  return isWebAddress(text) ? h("a", { href: text, rel: "noopener noreferrer nofollow" }, text) : text;
}

function facts(pairs) {
  return h("dl.facts", pairs.map(([label, value]) => [h("dt", label), h("dd", value)]));
}

/** In the place of a view, or of a part, that has nothing to show. */
function empty(...reason) {
  return h("p.empty", { role: "status" }, reason);
}

/** Resolves with what the script has put in `window[name]`. */
function loadScript(src, name) {
  return new Promise((resolve, reject) => {
    const script = h("script", { src, onload: () => resolve(window[name]), onerror: () => reject(new Error(`Cannot load ${src}.`)) });
    document.head.append(script);
  });
}
