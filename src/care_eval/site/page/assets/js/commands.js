// Text to copy. A button holds one command, so that a flag added at its end belongs to all that was pasted.
"use strict";

/** How long a button says what it did. */
const SAID_MS = 2000;

function codeBlock(text, disabled = false) {
  // A line would break at any hyphen, also within a flag.
  const code = h("code", text.split(/(\s+)/).map((part) => (part.trim() ? h("span", part) : part)));
  const copy = async ({ target }) => {
    getSelection().selectAllChildren(code);
    target.textContent = await navigator.clipboard?.writeText(text).then(() => "Copied", () => null) ?? "Selected";
    setTimeout(() => (target.textContent = "Copy"), SAID_MS);
  };
  return h("div.code", h("pre", { tabindex: 0 }, code), h("button.small", { onclick: copy, disabled }, "Copy"));
}

/** As one argument of a POSIX shell, which no program takes for a flag. A leading ~/ stays the home folder. */
function shellPath(path) {
  const [, home, rest] = /^(~\/)?(.*)$/s.exec(path.replace(/^-/, "./-"));
  return (home ?? "") + (/^[\w@%+=:,./-]*$/.test(rest) ? rest : `'${rest.replaceAll("'", `'"'"'`)}'`);
}

/** A run's commands. One that needs a file of the author's can be copied once the reader has said where theirs is. */
function commandList(run) {
  const given = new Map();
  const list = h("div.form");
  // A quoted word may hold spaces and line breaks.
  const words = (command) => command.match(/(?:'[^']*'|"[^"]*"|[^\s'"])+|\s+/g);
  const show = () => fill(list, run.commands.map(words).map((parts) =>
    codeBlock(parts.map((word) => given.get(word) || word).join(""), parts.some((word) => Object.hasOwn(run.files, word) && !given.get(word)))));
  const ask = ([file, name], place) => field(`Your copy of the author's ${name}`, h("input", {
    type: "text", id: `file-${run.id}-${place}`, placeholder: "Its path, which the command needs", spellcheck: "false",
    oninput: ({ target }) => { given.set(file, shellPath(target.value.trim())); show(); },
  }));
  return [Object.entries(run.files).map(ask), show()];
}
