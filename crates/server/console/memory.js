// What agents load and remember, and the review of changes to it.

import { get, path, post } from "./api.js";
import { ago, button, card, dialog, empty, facts, h, heading, labels, lines, link, note, patch, runLink, table, tag } from "./dom.js";
import { place } from "./place.js";

const MOST_OPEN = 20;

const text = (shown) => [
  !shown.verified && note("bad", "Its signature is not valid."),
  shown.patch ? patch(shown.patch) : shown.content != null ? lines(shown.content) : note("info", shown.not_shown),
];

export async function memory(page) {
  const { machine, workspace, routes, choosers } = await place(page, "All projects");
  const { entries } = await get(`${routes}/memory`, { workspace });
  const routeOf = (entry) => routes + path`/memory/${entry.id}`;
  const decide = (entry, verdict) => async () => page.again(await post(routeOf(entry), { verdict }));
  const waiting = entries.filter((entry) => entry.awaits_review);
  const review = (entry) => h("section.card.marked.warn",
    h("div.row.spread", h("div.row", h("h2", h("code", entry.source)), tag(entry.state), labels(entry.passes)), h("span.dim", ago(entry.created))),
    facts(
      ["Why", entry.reason ?? "It labels every run that reads it."],
      ["Written by", [entry.run ? ["run ", runLink(entry.run)] : "you", " in ", h("code", entry.workspace), " · ", link("provenance", { machine, what: entry.id }, "What led to this")]],
    ),
    page.later(() => get(routeOf(entry)), (shown) => [
      text(shown),
      h("div.row.answers", button("Release", decide(entry, "release"), "", `release ${entry.id}`), button("Drop", decide(entry, "drop"), "primary", `drop ${entry.id}`)),
    ]));
  const show = (entry) => async () => void (await dialog(entry.source, text({ ...(await get(routeOf(entry))), patch: null })));
  return [
    heading("Memory", "A change that followed untrusted input waits here. Release it to accept it, or drop it.", choosers),
    waiting.length ? waiting.slice(0, MOST_OPEN).map(review) : card(null, empty("Nothing waits for a review.")),
    waiting.length > MOST_OPEN && note("info", `${waiting.length - MOST_OPEN} more follow these.`),
    card("Other entries", table(entries.filter((entry) => !entry.awaits_review), {
      Source: (it) => [h("code", it.source), h("small", it.workspace.split("/").pop())],
      Kind: (it) => it.kind,
      State: (it) => [tag(it.state), h("small", it.reviewer ? `released by ${it.reviewer}` : it.reason)],
      "Written by": (it) => (it.run ? runLink(it.run) : "the user"),
      When: (it) => ago(it.created),
      Content: (it) => button("Show", show(it), "", it.id),
    }, "There is none.")),
  ];
}
