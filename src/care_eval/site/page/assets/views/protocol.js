"use strict";

function protocolView() {
  return [
    card("The checklist", template("protocol-points"), h("p.note", "The points are the authors'. A model's page shows which of them its results meet.")),
    h("div.pair",
      card("One step of the sampler", template("protocol-sampler")),
      card("Strategies", facts(SITE.protocol.map(([name, summary]) => [h("code", name), summary])))),
    h("div.pair",
      card("Tiers", facts(Object.entries(TIERS).map(([tier, meaning]) => [tierBadge(tier), meaning])),
        h("p.note", "A tier comes from the evidence, and cannot be declared. Each result's own evidence is on its model's page.")),
      card("Reading the numbers", template("protocol-reading"))),
  ];
}
