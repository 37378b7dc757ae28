// The results of an order, on each machine that it went to.

import { get, isTeam, path } from "./api.js";
import { card, count, fill, h, note, tag } from "./dom.js";

/** One machine's answer may be anything, and must not hide the others'. */
export function safely(work, otherwise) {
  try {
    return work();
  } catch {
    return otherwise;
  }
}

/** Machines with the same error are named together. It keeps looking while some have not answered. */
export function outcomes(page, first, show) {
  const element = h("div.stack");
  let [latest, drawn] = [first];
  const draw = () => {
    if (drawn === (drawn = JSON.stringify(latest))) return;
    const { done = [], failed = [], pending = [] } = Object.groupBy(latest.machines, (it) => it.state);
    const names = (some) => some.slice(0, 8).map((it) => it.name).join(", ") + (some.length > 8 ? ` and ${some.length - 8} more` : "");
    const shown = Object.values(Object.groupBy(done, (it) => JSON.stringify(it.result)));
    fill(element,
      isTeam() && h("div.row", tag(`${count(done.length, "machine")} answered`, done.length ? "good" : "plain"), pending.length > 0 && tag(`${pending.length} still to answer`, "warn")),
      shown.map((same) => card(isTeam() && names(same), safely(() => show(same[0].result), note("bad", "This answer cannot be read.")))),
      Object.entries(Object.groupBy(failed, (it) => it.error)).map(([error, same]) => note(done.length ? "plain" : "bad", isTeam() && h("strong", `${names(same)}: `), error)),
      pending.length > 0 && note("warn", `Not yet answered: ${names(pending)}. Unless this is a dry run, a machine that is away gets it when it is back.`));
  };
  page.every(async () => {
    if (element.isConnected && latest.machines.some((it) => it.state === "pending")) latest = await get(path`/orders/${latest.id}`).catch(() => latest);
    draw();
  });
  draw();
  return element;
}
