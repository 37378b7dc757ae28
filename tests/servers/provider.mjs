// An OpenID Connect provider: `node provider.mjs MODULE PORT REDIRECT`. Any name signs in, with any password.

const [module, port, redirect] = process.argv.slice(2);
const { default: Provider } = await import(module);

const claims = (sub) => ({ sub, email: `${sub}@example.test`, email_verified: sub !== "mallory", groups: sub === "eve" ? [] : ["security"] });
const provider = new Provider(`http://localhost:${port}`, {
  clients: [{ client_id: "scabbard", client_secret: "a s3cret+of:ours", redirect_uris: [redirect] }],
  claims: { email: ["email", "email_verified"], profile: ["groups"] },
  pkce: { required: () => true },
  findAccount: (_, accountId) => ({ accountId, claims: () => claims(accountId) }),
});
provider.listen(Number(port), "127.0.0.1");
