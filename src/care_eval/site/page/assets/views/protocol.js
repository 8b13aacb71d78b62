"use strict";

function protocolView() {
  const shown = SITE.strategies.filter(({ name, summary }) => summary && !name.startsWith("twin:"));
  const strategies = new Map([...SITE.protocol, ...shown.map(({ name, summary }) => [name.split(":")[0], summary])]);
  return [
    card("The checklist", template("protocol-points"), h("p.note", "The points are the authors'. A model's page shows which of them its results meet.")),
    h("div.pair",
      card("One step of the sampler", template("protocol-sampler")),
      card("Strategies", facts([...strategies].map(([name, summary]) => [h("code", name), summary])))),
    card("Words", facts([...TERMS.values()])),
    card("Tiers", facts(Object.entries(TIERS).map(([tier, meaning]) => [tierBadge(tier), meaning])),
      h("p.note", "A tier comes from the evidence, and cannot be declared. Each result's own evidence is on its model's page.")),
  ];
}
