// Saving files. All are handed over by script, because a page from disk would open a linked one.
"use strict";

/** Begins with the studies' names, so that the files of two studies can lie in one folder. */
function fileName(sources, words, extension) {
  const names = unique(sources.map(({ name }) => name));
  const parts = [...names.slice(0, 3), names.length > 3 && `and ${names.length - 3} more`, ...words];
  return `${parts.filter(Boolean).map(slug).join("-")}.${extension}`;
}

function slug(text) {
  return String(text).slice(0, 60).replace(/[^\p{L}\p{N}_.]+/gu, "-").replace(/^[-.]+|[-.]+$/g, "");
}

function download(name, content, type = "application/octet-stream") {
  const url = URL.createObjectURL(new Blob([content], { type }));
  h("a", { href: url, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(url), 60_000);
}

/** For a figure or a table of a study, which the build also wrote as a script. */
function saveButton(study, file, text) {
  const [stem, extension] = file.split(/\.(?=\w+$)/);
  const save = ({ target }) => loadScript(`assets/studies/${study.id}/${file}.js`, "FILE").then(
    (encoded) => download(fileName([study], [stem], extension), Uint8Array.from(atob(encoded), (byte) => byte.charCodeAt(0))),
    (error) => target.replaceWith(h("span.fault", error.message)));
  return h("button.small", { onclick: save, "aria-label": `Save ${file}` }, text);
}
