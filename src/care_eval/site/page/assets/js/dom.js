// Building elements. A string always becomes a text node, so nothing in the data can become markup.
"use strict";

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

/** A link for a web address, and plain text for anything else. */
function linkIfWeb(text) {
  return /^https?:\/\/[^\s/]\S*$/i.test(text) ? h("a", { href: text, rel: "noopener noreferrer nofollow" }, text) : text;
}

function facts(pairs) {
  return h("dl.facts", pairs.map(([label, value]) => [h("dt", label), h("dd", value)]));
}

function codeBlock(text) {
  const code = h("code", text);
  const copy = async ({ target }) => {
    getSelection().selectAllChildren(code);
    target.textContent = await navigator.clipboard?.writeText(text).then(() => "Copied", () => null) ?? "Selected";
  };
  return h("div.code", h("pre", { tabindex: 0 }, code), h("button.small", { onclick: copy }, "Copy"));
}

function download(name, text, type) {
  const url = URL.createObjectURL(new Blob([text], { type }));
  h("a", { href: url, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(url), 60_000);
}

/** Resolves with what the script has put in `window[name]`. */
function loadScript(src, name) {
  return new Promise((resolve, reject) => {
    const script = h("script", { src, onload: () => resolve(window[name]), onerror: () => reject(new Error(`Cannot load ${src}.`)) });
    document.head.append(script);
  });
}
