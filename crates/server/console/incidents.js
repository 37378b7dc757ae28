// Alerts, playbooks, and what they did.

import { can, get, isTeam, path, post } from "./api.js";
import { ago, button, card, choice, dialog, empty, eventLink, facts, field, fill, form, h, heading, lines, link, runLink, submit, table, tag, titled } from "./dom.js";
import { outcomes } from "./outcomes.js";
import { place, targetChooser } from "./place.js";

const steps = (review) => facts(...review.steps.map((step) => [step.do, [step.failed && tag("failed"), " ", step.text]]));

function trigger({ on, action, rule, count, within }) {
  const what = { person: "a person", refusals: "refusals", "revoked-use": "a use of what was revoked", event: action ?? rule ?? "an event" }[on];
  return `${count > 1 ? `${count} × ` : ""}${what}${within ? ` within ${within}` : ""}`;
}

function alerts(page) {
  const close = (it) => async () => page.again(await post(path`/alerts/${it.id}/close`));
  return page.live(() => get("/alerts"), (all) => card("Alerts", table(all, {
    Kind: (it) => (it.closed_by ? [tag(it.kind, "plain"), h("small", `closed by ${it.closed_by}`)] : tag(it.kind)),
    What: ({ text, detail }) => [text, h("small", detail.playbook && `${detail.playbook} on ${detail.target}`, detail.role && `, for the role ${detail.role}`)],
    Where: (it) => [link("incidents", { machine: it.machine }, it.machine_name), h("small", it.run && runLink(it.run))],
    When: (it) => ago(it.time),
    Action: can("responder") && ((it) => !it.closed_by && [
      it.detail.playbook && button("Take to the fleet…", () => page.go({ playbook: it.detail.playbook, target: it.detail.target, machine: "" }), "", `fleet ${it.id}`),
      button("Close", close(it), "", it.id),
    ]),
  }, "There is no alert.")));
}

async function starter(page, playbooks) {
  const result = h("div.stack");
  async function rehearse({ playbook, target, machine }) {
    const send = (dry_run) => post(path`/playbooks/${playbook}`, { target, machine: machine || null, dry_run });
    const start = async () => {
      if (await dialog(`Run ${playbook}?`, h("p", "Its steps are taken on ", h("code", target), " at once."), "Run it")) fill(result, titled("Done"), outcomes(page, await send(false), steps));
    };
    fill(result, titled("Dry run", button("Run it", start, "primary")), outcomes(page, await send(true), steps));
  }
  const asking = form("row", rehearse, choice("Playbook", "playbook", playbooks.map((it) => [it.name, it.name]), page.values.playbook),
    field("Target", "target", { required: true, value: page.values.target }), await targetChooser(page), submit("Dry run", ""));
  asking.addEventListener("input", () => fill(result));
  return [asking, result];
}

async function reviews(page) {
  const { routes, choosers } = await place(page);
  const read = (it) => () => void dialog(`Review of ${it.playbook}`, lines(it.reports.join("\n") || "No run was exposed."));
  const one = (it) => h(`section.card.marked.${it.steps.some((step) => step.role || step.failed) ? "warn" : "plain"}`,
    titled([it.playbook, " on ", h("code", it.target)], h("span.dim", ago(it.time), it.cause ? [", after ", eventLink(it.cause, "an event")] : `, by ${it.by}`), it.reports && button("Read the review", read(it), "", it.id)),
    steps(it));
  const { reviews } = await get(`${routes}/reviews`);
  return [titled("What playbooks did", choosers[0]), reviews.length ? reviews.map(one) : card(null, empty("No playbook has run here."))];
}

export async function incidents(page) {
  const playbooks = await get("/playbooks");
  const listed = table(playbooks, {
    Playbook: (it) => [h("strong", it.name), h("small", it.about)],
    Trigger: (it) => trigger(it.trigger),
    Steps: (it) => it.steps.map((step) => step.do).join(", "),
    Target: (it) => h("small", it.target),
  });
  const about = isTeam() ? "Machines watch for the triggers of the playbooks in the policy." : [h("code", "scabbard playbook watch"), " watches for their triggers."];
  return [
    heading("Incidents", ["A playbook answers one with steps that were written down before. ", about]),
    isTeam() && (await alerts(page)),
    card("Playbooks", listed, can("responder") && (await starter(page, playbooks))),
    can("responder") && page.later(() => reviews(page), (parts) => parts),
  ];
}
