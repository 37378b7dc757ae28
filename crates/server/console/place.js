// The machine and the project that a page is about.

import { get, isTeam, path } from "./api.js";
import { choice } from "./dom.js";

/** Returns the choosers, and the machine's routes. `none` names the choice of no project, if the page has one. */
export async function place(page, none) {
  const connected = isTeam() ? (await get("/machines")).filter((it) => it.connected) : [{ id: "local" }];
  const machine = page.values.machine ?? connected[0]?.id;
  if (!machine) throw new Error("No machine is connected. This comes from a machine, and is not kept on the server.");
  const routes = path`/machines/${machine}`;
  const workspaces = await get(`${routes}/workspaces`).then((it) => it.workspaces, () => []);
  const workspace = page.values.workspace ?? (none ? "" : workspaces[0]);
  const options = [...(none ? [["", none]] : []), ...workspaces.map((it) => [it, it])];
  const choosers = [
    isTeam() && choice("Machine", "machine", connected.map((it) => [it.id, it.name]), machine, (event) => page.go({ machine: event.target.value, workspace: "" })),
    options.length > 0 && choice("Project", "workspace", options, workspace, (event) => page.go({ workspace: event.target.value })),
  ];
  return { machine, workspace, routes, choosers };
}

/** For an order that can go to every machine. */
export async function targetChooser(page) {
  const all = isTeam() ? await get("/machines") : [];
  return isTeam() && choice("On", "machine", [["", "Every machine"], ...all.map((it) => [it.id, it.name])], page.values.machine);
}
