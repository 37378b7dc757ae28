// The asks that wait for a person.

import { get, isTeam, path, post } from "./api.js";
import { ago, button, card, empty, facts, field, form, h, heading, note, runLink, submit, table, tag } from "./dom.js";

/** A click that was meant for what was here a moment ago must not count. */
const SETTLE = 700;
const VERBS = { "net.read": "Read", "file.read": "Read", "net.write": "Write", "file.write": "Write", exec: "Run", "tool.call": "Call", offer: "Offer", question: "Question" };
const SPANS = { once: "Allow once", run: "Allow for this run", always: "Always in this project" };

/** A call's details have a line for each argument, after the first. The table takes their place. */
function details(ask) {
  if (!ask.arguments?.length) return ask.details.map((line) => h("p", h("code", line)));
  const shown = table(ask.arguments, {
    Argument: (it) => [h("code", it.name), it.role !== "content" && h("small", it.role)],
    Value: (it) => h("code", it.value),
    "Came from": (it) => [it.is_doubted && tag("not vouched for", "warn"), h(it.is_doubted ? "small" : "span", it.origin)],
  });
  return [shown, ask.details.filter((line, place) => place === 0 || place > ask.arguments.length).map((line) => h("p.dim", line))];
}

function question(ask, then) {
  const answer = async (answer, reply) => then(await post(path`/machines/${ask.machine}/asks/${ask.id}`, { answer, reply }));
  const choose = (text, word, kind) => button(text, () => answer(word), kind, `${word} ${ask.id}`);
  const yes = ask.barred ? [] : Object.keys(SPANS).filter((span) => ask.spans.includes(span)).map((span) => choose(SPANS[span], span, span === "once" ? "primary" : ""));
  return h("section.card.marked.warn.ask",
    h("div.row.spread", h("h2", `${VERBS[ask.action] ?? "Change"} `, h("code", ask.resource)), h("span.dim", ago(ask.time))),
    facts(
      ["Why", ask.reasons.map((reason) => h("p", reason))],
      ["It has read", ask.sources.map((source) => h("p", h("code", source)))],
      ["Details", details(ask)],
      ["Needs", ask.approvers?.map((it) => h("p", `the role ${it.role}${it.not_requester ? ", and someone other than the requester" : ""}`))],
      ["A lasting yes", ask.spans.length > 1 && ask.covers && ["covers ", h("code", ask.covers)]],
      ["Run", [runLink(ask.run), isTeam() && ` of ${ask.requester} on ${ask.machine_name}`]],
    ),
    ask.barred && note("info", `You cannot allow this: ${ask.barred}.`),
    ask.action === "question" && !ask.barred && form("row", (it) => answer("once", it.reply), field("Your answer", "reply", { required: true }), submit("Reply")),
    ask.may_refuse && h("div.row.answers", yes, choose("Deny", "no"), choose("Deny and stop the run", "stop", "danger")));
}

export async function approvals(page) {
  const cards = new Map();
  let timer;
  const live = await page.live(() => get("/asks"), (asks) => {
    const keys = asks.map((ask) => JSON.stringify(ask));
    const moved = keys.filter((key, place) => cards.get(key)?.place !== place);
    asks.forEach((ask, place) => cards.set(keys[place], Object.assign(cards.get(keys[place]) ?? question(ask, (it) => live.refresh(it)), { place })));
    [...cards.keys()].filter((key) => !keys.includes(key)).forEach((key) => cards.delete(key));
    const setDisabled = (some, disabled) => some.forEach((key) => cards.get(key).querySelectorAll("button").forEach((it) => (it.disabled = disabled)));
    setDisabled(moved, true);
    clearTimeout(timer);
    timer = setTimeout(() => setDisabled(keys, false), SETTLE);
    return asks.length ? keys.map((key) => cards.get(key)) : card(null, empty("Nothing is waiting."));
  });
  return [heading("Approvals", "Each of these holds up an agent. Silence is a no."), live];
}
