// Requests to the API, and who makes them.

const PROOF = "scabbard-proof";

/** What `/me` says. */
export const me = {};
export const isTeam = () => me.tenant != null;
export const can = (role) => me.roles.includes(role) || me.roles.includes("admin");

/** A tag for templates, which keeps each value within its part of the path. */
export const path = (parts, ...values) => String.raw(parts, ...values.map((value) => encodeURIComponent(/^\.+$/.test(value) ? "-" : value)));

async function request(method, place, query = {}, body, proof = localStorage.getItem(PROOF) ?? "") {
  const search = new URLSearchParams(Object.entries(query).filter(([, value]) => value != null && value !== ""));
  const options = { method, headers: { "X-Scabbard-Proof": proof, "Content-Type": "application/json" }, body: JSON.stringify(body) };
  const answer = await fetch(`/api/v1${place}?${search}`, options).catch(() => {
    throw new Error("Scabbard cannot be reached. What this page shows may be out of date.");
  });
  if (answer.ok) return answer;
  const said = await answer.json().catch(() => ({}));
  throw Object.assign(new Error(said.error ?? `The server answered ${answer.status}.`), { status: answer.status });
}

/** An object that a machine has sent must never pass for an element's attributes. */
const bare = (_, value) => (value && typeof value === "object" && !Array.isArray(value) ? Object.setPrototypeOf(value, null) : value);
const asJson = (method) => async (place, body, query) => JSON.parse(await (await request(method, place, query, body)).text(), bare);
export const get = (place, query) => asJson("GET")(place, undefined, query);
export const [post, put, remove] = ["POST", "PUT", "DELETE"].map(asJson);

export async function download(place, query, name) {
  const href = URL.createObjectURL(await (await request("GET", place, query)).blob());
  Object.assign(document.createElement("a"), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60000);
}

/** Any site can link here with a proof, so one is kept only if it fits the session. */
export async function takeProof() {
  const proof = /^#proof=(\w+)$/.exec(location.hash)?.[1];
  if (!proof) return;
  history.replaceState(null, "", "#/runs");
  await request("GET", "/me", {}, undefined, proof).then(() => localStorage.setItem(PROOF, proof), () => {});
}
