// What a run did to files, and taking it back.

import { get, path, post } from "./api.js";
import { button, card, check, count, dialog, empty, h, link, list, note, patch, tag, toast } from "./dom.js";

const MOST_LISTED = 30;

/** What an undo did, or would do. */
export function undone(result, title) {
  const files = result.done.filter((it) => !it.path.split("/").includes(".git"));
  const rest = result.total - Math.min(files.length, MOST_LISTED);
  return [
    list(title, [...files.slice(0, MOST_LISTED).map((it) => [h("code", it.path), ` ${it.outcome}`]), ...(rest ? [`${count(rest, "more path")}, with those in .git`] : [])]),
    list("Left as they are", result.left.map((it) => [h("code", it.path), `: ${it.reason}`])),
    result.notices.map((text) => note("info", text)),
  ];
}

export function changes(page, run) {
  const { to } = page.values;
  async function undo(paths) {
    const send = (dry_run) => post(path`/runs/${run.id}/undo`, { to, paths, dry_run });
    const foreseen = await send(true);
    if (!foreseen.total) return void (await dialog("There is nothing to undo", undone(foreseen)));
    if (!(await dialog(`Undo ${count(foreseen.total, "change")}?`, undone(foreseen, "These are put back"), "Undo"))) return;
    const done = await send(false);
    toast(`Took back ${count(done.total, "change")}${done.left.length ? `, and left ${done.left.length}` : ""}.`, done.left.length ? "warn" : "good");
    result.replaceChildren(note("good", "Undone. ", done.id && link("run", { id: done.id, tab: "changes" }, "The undo has its own changes, and can be undone too.")));
  }
  const result = h("div.stack");
  const mayUndo = run.state !== "running";
  const change = (it) => card(
    h("div.row.spread.change", h("div.row", tag(it.change), h("code", it.path + (it.kind === "folder" ? "/" : "")), h("span.dim", it.detail)),
      h("div.row", link("provenance", { machine: run.machine, workspace: run.workspace, what: it.path }, "Why"), mayUndo && button("Undo", () => undo([it.path]), "", it.path))),
    it.patch && patch(it.patch));
  return page.later(() => get(path`/runs/${run.id}/diff`, { to }), (found) => [
    h("div.row.spread",
      h("div.row", h("strong", count(found.total, "path")), found.in_git > 0 && h("span.dim", `and ${found.in_git} in .git`),
        run.turned && check("Only what followed untrusted input", "to", !!to, (event) => page.go({ to: event.target.checked && "untrusted" }))),
      mayUndo ? found.total + found.in_git > 0 && button("Undo all of these", () => undo([]), "primary") : h("span.dim", "A run can be undone once it has ended.")),
    result,
    found.notices.map((text) => note("info", text)),
    found.changes.length ? found.changes.map(change) : card(null, empty("No file has changed.")),
    found.total > found.changes.length && note("info", "`scabbard diff` on the machine shows the rest."),
  ]);
}
