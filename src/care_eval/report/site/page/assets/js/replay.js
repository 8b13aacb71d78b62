// A canvas being decoded, step by step.
"use strict";

const REPLAY_MS = 8000;
const TOKEN_STATES = { masked: "masked", fresh: "just committed", kept: "kept", draft: "visible, but remasked later", lost: "just remasked" };

/** Each position's state after `step`. Only masks are stored, so a token is known from its last commit on. */
function canvasAt(sample, step) {
  const visible = Array(sample.length).fill(false);
  for (const position of sample.flips.slice(0, step).flat()) visible[position] = !visible[position];
  const [changed, changesLater] = [new Set(sample.flips[step - 1]), new Set(sample.flips.slice(step).flat())];
  return visible.map((isVisible, position) => {
    if (!isVisible) return changed.has(position) ? "lost" : "masked";
    return changesLater.has(position) ? "draft" : changed.has(position) ? "fresh" : "kept";
  });
}

function replay(sample, steps) {
  const last = sample.flips.length;
  const texts = sample.tokens?.map((token) => token.replaceAll("\n", "↵").trim() || "·");
  const tokens = Array.from({ length: sample.length }, (_, position) => h("span.token", texts?.[position] ?? ""));
  const slider = h("input", { type: "range", id: "replay-step", "aria-label": "Step", min: 0, max: last, value: 0, oninput: () => pause() });
  const button = h("button.primary", { id: "replay-play", onclick: () => (timer ? pause() : play()) });
  const status = h("output.muted");
  let timer = null;

  function show() {
    const step = slider.valueAsNumber;
    const states = canvasAt(sample, step);
    states.forEach((name, position) => (tokens[position].dataset.state = name));
    const among = (...names) => states.filter((name) => names.includes(name)).length;
    const where = step > steps ? "Final pass" : `Step ${step} of ${steps}`;
    status.textContent = `${where}: ${among("fresh", "kept", "draft")} of ${sample.length} visible, ${among("lost")} just remasked`;
    status.ariaLive = timer ? "off" : "polite";
    button.textContent = timer ? "Pause" : "Play";
  }

  function pause() {
    clearInterval(timer);
    timer = null;
    show();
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

  if (matchMedia("(prefers-reduced-motion: reduce)").matches) show();
  else play();
  return [
    h("p.canvas", h("span.prefix", sample.prefix.length > 400 ? `…${sample.prefix.slice(-400)}` : sample.prefix), " ", tokens),
    h("div.player", button, slider, status),
    h("p.key", Object.entries(TOKEN_STATES).map(([name, text]) => h("span", h("span.token", { "data-state": name }), text))),
    !texts && h("p.note", "The model's tokenizer was not at hand when the site was built, so positions are shown without their tokens."),
  ];
}
