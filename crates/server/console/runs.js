// The runs that are going, and those before.

import { can, get, isTeam, me, path, post } from "./api.js";
import { address, ago, button, card, check, cut, dialog, field, form, h, heading, labels, link, number, runLink, submit, table, tag, tile, titled } from "./dom.js";

const PAGE = 25;

export function stopButton(run, then) {
  const stop = async () => {
    const what = h("p", "Its processes are killed at once. What it has changed stays, and can be undone.");
    if (await dialog(`Stop run ${run.id}?`, [h("code", cut(run.command, 300)), what], "Stop the run")) return then(await post(path`/runs/${run.id}/stop`));
  };
  return can("responder") && run.state === "running" && button("Stop", stop, "danger", `stop ${run.id}`);
}

export const stateTag = (run) => (run.status ? tag(`exit ${run.status}`, run.status === 137 ? "bad" : "plain") : tag(run.state));

const columns = () => ({
  Run: (run) => [runLink(run.id), run.parent && h("small", "nested")],
  Task: (run) => [run.task && cut(run.task, 120), h(run.task ? "small" : "span", h("code", cut(run.command, 90)))],
  Where: (run) => [h("span", { title: run.workspace }, run.workspace?.split("/").pop()), isTeam() && h("small", run.machine_name)],
  Labels: (run) => labels(run.labels),
  Events: (run) => number(run.events),
  Started: (run) => ago(run.started),
});

export async function runs(page) {
  const { text, before, upkeep } = page.values;
  const load = async () => [await get("/runs", { going: true }), me.asks, me.alerts];
  const live = await page.live(load, ([going, asks, alerts]) => {
    const holding = (label) => going.filter((run) => run.labels.includes(label)).length;
    return [
      h("div.tiles",
        tile(going.length, "going now", "info"),
        tile(holding("untrusted"), "have read untrusted input", "warn"),
        tile(holding("secret"), "hold a secret", "secret"),
        tile(asks, "waiting for your answer", "bad", address("approvals")),
        isTeam() && tile(alerts, "open alerts", "bad", address("incidents"))),
      card("Going now", table(going, { ...columns(), Action: can("responder") && ((run) => stopButton(run, (result) => live.refresh(result))) }, "No run is going.")),
    ];
  });
  const earlier = await page.live(
    () => get("/runs", { text, before, upkeep, limit: PAGE }),
    (all) => [
      table(all, { ...columns(), State: stateTag }, text ? "No run fits." : "There is no run yet. `scabbard run -- claude` starts one."),
      h("div.row", before && link("runs", { text, upkeep }, "Newest"), all.length === PAGE && link("runs", { text, upkeep, before: all.at(-1).id }, "Older")),
    ],
  );
  const search = form("row", (it) => page.go({ text: it.text, before: "" }),
    field("Search by task, command or project", "text", { value: text, type: "search", size: 32 }), submit("Search", ""),
    check("Orders, such as undo", "upkeep", !!upkeep, (event) => page.go({ upkeep: event.target.checked && "true", before: "" })));
  return [heading("Runs"), live, card(titled("History", search), earlier)];
}
