// A canvas being decoded, step by step.
"use strict";

const REPLAY_MS = 8000;
const TOKEN_STATES = { masked: "masked", fresh: "just committed", kept: "kept", draft: "taken back later", lost: "just taken back", replaced: "just replaced" };

const takenBackIn = (sample) => (sample.flips.flat().length - sample.length) / 2;

/** For each position, the tokens that it held in turn; "" for one that is not known. */
function tokensHeld(sample) {
  const held = Array.from({ length: sample.length }, () => []);
  const visible = Array(sample.length).fill(false);
  let remasks = 0;
  for (const position of sample.flips.flat()) {
    if (visible[position]) held[position].push(sample.drafts?.[remasks++]);
    visible[position] = !visible[position];
  }
  const legible = (token) => (token === undefined ? "" : token.replaceAll("\n", "↵").trim() || "·");
  return held.map((drafts, position) => [...drafts, sample.tokens?.[position]].map(legible));
}

/** Each position after `step`: its state, which of its tokens it last held, and its remasks until then and in that step. */
function canvasAt(sample, step) {
  const turns = (flips) => flips.flat().reduce((counts, position) => (counts[position]++, counts), Array(sample.length).fill(0));
  const [before, after, all] = [Math.max(step - 1, 0), step, Infinity].map((end) => turns(sample.flips.slice(0, end)));
  return after.map((count, position) => {
    // A position's odd turns are commits, and its even ones remasks.
    const remasks = count >> 1;
    const justRemasked = remasks - (before[position] >> 1);
    let state = count < all[position] ? "draft" : count > before[position] ? "fresh" : "kept";
    if (count % 2 === 0) state = justRemasked ? "lost" : "masked";
    else if (justRemasked) state = "replaced";
    return { state, turn: Math.max(count - 1, 0) >> 1, visible: count % 2, remasks, justRemasked };
  });
}

/** The steps that take a token back. */
function remaskingSteps(sample) {
  const visible = Array(sample.length).fill(false);
  const takesBack = sample.flips.map((step) => step.filter((position) => !(visible[position] = !visible[position])).length > 0);
  return takesBack.flatMap((does, index) => (does ? [index + 1] : []));
}

/** Every remask of a step, also those that the canvas cannot show because the position was filled again. */
function takenBack(canvas, held) {
  const items = canvas.flatMap(({ remasks, justRemasked, visible }, position) => Array.from({ length: justRemasked }, (_, index) => {
    const turn = remasks - justRemasked + index;
    const isReplaced = visible || index < justRemasked - 1;
    return h("li", h("del", held[position][turn] || "a token"), isReplaced && [" → ", h("ins", held[position][turn + 1] || "another")],
      h("span.muted", ` at ${position + 1}`));
  }));
  return items.length ? [h("b", "Taken back in this step:"), h("ul", items)] : h("span.muted", "Nothing was taken back in this step.");
}

function replay(sample, steps) {
  const last = sample.flips.length;
  const held = tokensHeld(sample);
  const remasking = remaskingSteps(sample);
  const tokens = held.map((texts) => h("span.token", { "data-all": texts.join("\n") }));
  const asked = chosen("step", [...Array(last + 1).keys()], { fallback: null });
  const slider = h("input", { type: "range", id: "replay-step", "aria-label": "Step", min: 0, max: last, value: asked ?? 0, oninput: () => pause(), onchange: () => keep() });
  const toggle = h("button.primary", { id: "replay-play", onclick: () => (timer ? goTo(slider.valueAsNumber) : play()) });
  // Each gives the step that its button leads to, if there is one.
  const moves = Object.entries({
    "◀ Previous": (step) => (step > 0 ? step - 1 : undefined),
    "Next ▶": (step) => (step < last ? step + 1 : undefined),
    ...(remasking.length > 0 && { "Next remask": (step) => remasking.find((own) => own > step) }),
  }).map(([text, target]) => [h("button", { onclick: () => goTo(target(slider.valueAsNumber) ?? slider.valueAsNumber) }, text), target]);
  const status = h("output.muted");
  const taken = h("div.taken");
  let timer = null;

  function show() {
    const step = slider.valueAsNumber;
    const canvas = canvasAt(sample, step);
    canvas.forEach(({ state, turn }, position) => {
      tokens[position].dataset.state = state;
      tokens[position].textContent = state === "masked" ? "" : held[position][turn];
    });
    const total = (name) => canvas.reduce((sum, position) => sum + position[name], 0);
    const where = step > steps ? "Final pass" : `Step ${step} of ${steps}`;
    status.textContent = `${where}: ${total("visible")} of ${sample.length} visible, ${total("justRemasked")} just taken back, ${total("remasks")} so far`;
    status.ariaLive = timer ? "off" : "polite";
    toggle.textContent = timer ? "Pause" : "Play";
    // A disabled button would lose the focus.
    moves.forEach(([button, target]) => (button.ariaDisabled = String(target(step) === undefined)));
    fill(taken, remasking.length ? takenBack(canvas, held) : h("span.muted", "No token is taken back in this replay."));
  }

  function pause() {
    clearInterval(timer);
    timer = null;
    show();
  }

  function keep() {
    amend({ sample: sample.prompt_id, step: slider.value });
  }

  function goTo(step) {
    slider.value = step;
    pause();
    keep();
  }

  function play() {
    if (slider.valueAsNumber === last) slider.value = 0;
    timer = setInterval(() => {
      slider.stepUp();
      if (slider.valueAsNumber === last || !slider.isConnected) pause();
      else show();
    }, Math.min(500, REPLAY_MS / last));
    show();
  }

  if (asked !== null || matchMedia("(prefers-reduced-motion: reduce)").matches) show();
  else play();
  return [
    h("div.player", h("div.buttons", toggle, moves.map(([button]) => button)), slider, status),
    h("p.canvas", h("span.prefix", sample.prefix.length > 400 ? `…${sample.prefix.slice(-400)}` : sample.prefix), " ", tokens),
    taken,
    h("p.key", Object.entries(TOKEN_STATES).map(([name, text]) => h("span", h("span.token", { "data-state": name }, "word"), text))),
    !sample.has_events && h("p.note", `This sample was stored with its masks only, which show ${takenBackIn(sample)} of its ${plural(sample.remasks, "remask")}. A token that was committed and remasked, or replaced, within one step is missing, and remasked tokens have no text.`),
    !sample.tokens && h("p.note", "The model's tokenizer was not at hand when the site was built. So positions are shown without their tokens, and a token that was taken back by its number."),
  ];
}
