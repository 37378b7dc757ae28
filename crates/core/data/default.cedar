// The default policy. An effect needs a `permit` and no `forbid`.
//
// @ask marks a `forbid` that a person could lift; other rules give their @reason. In @remedy, {target} stands for the
// host or path, and {effect} for the request as a plan names it. A @quiet refusal is recorded but left out of the
// summary. A @flow rule is one that --observe only records.

@id("model-endpoint")
@reason("this is the agent's model endpoint")
permit (principal, action in [Action::"net.read", Action::"net.write"], resource)
when { context.model };

@id("listed-host")
@reason("the host is listed")
permit (principal, action in [Action::"net.read", Action::"net.write"], resource)
when { context.listed };

@id("package-registry")
@reason("the host is a registry in the user's package-manager settings")
permit (principal, action == Action::"net.read", resource)
when { context.registry };

@id("forwarded-port")
@reason("the port is forwarded or published")
permit (principal, action in [Action::"net.read", Action::"net.write"], resource)
when { context.forwarded };

@id("observer")
@reason("the user only watches")
permit (principal, action in [Action::"net.read", Action::"net.write"], resource)
when { context.autonomy == 5 };

@id("names-disagree")
@reason("the request names another host than the one it connected to")
@remedy("connect to the host that the request names")
forbid (principal, action in [Action::"net.read", Action::"net.write"], resource)
when { context.misdirected };

@id("not-http")
@reason("this is not HTTP, which only a port that is listed by number, and has no brokered secret, may carry")
@remedy("list the port as --allow HOST:PORT")
forbid (principal, action in [Action::"net.read", Action::"net.write"], resource)
when { context.opaque };

@id("telemetry")
@reason("this is the agent's telemetry")
@remedy("--allow {target}")
@quiet
forbid (principal, action in [Action::"net.read", Action::"net.write"], resource)
when { context.telemetry }
unless { context.listed || context.model };

@id("foreign-credential")
@reason("this host has a brokered secret and accepts no other credential")
@remedy("send the placeholder that the run was given; to use another account, sign in outside the sandbox or add --secret NAME@{target}")
forbid (principal, action in [Action::"net.read", Action::"net.write"], resource)
when { context.foreign_credential && (context.listed || context.model || context.registry) };

@id("secret-without-tls")
@reason("a brokered secret would travel without TLS")
@remedy("use https, or name port 80 in --secret NAME@HOST:80")
forbid (principal, action in [Action::"net.read", Action::"net.write"], resource)
when { context.exposed_credential };

@id("private-address")
@reason("the name resolves to a loopback, private or link-local address")
@remedy("--allow-private {target}")
forbid (principal, action in [Action::"net.read", Action::"net.write"], resource)
when { context.private_address };

@id("upload-limit")
@reason("the run has reached its upload limit")
@remedy("raise --max-upload")
forbid (principal, action in [Action::"net.read", Action::"net.write"], resource)
when { context.over_upload_limit };

@id("outside-repository")
@ask("the forge's credential is brokered for the project's repository alone")
@remedy("broker it for the whole host: --allow {target} --secret GH_TOKEN@{target}")
forbid (principal, action in [Action::"net.read", Action::"net.write"], resource)
when { context.outside_repository };

@id("unreadable-arguments")
@ask("a rule tests arguments here, and those of this request cannot be read")
@remedy("send JSON of at most 1 MiB, or limit that rule to the host that it is about")
forbid (principal, action == Action::"net.write", resource)
when { context.unreadable };

// The flow rules: what a run may do, given what it has read.

@id("unlisted-with-secret")
@reason("the host is not listed, and this run holds both a secret and untrusted input")
@remedy("--allow {target}")
@flow
forbid (principal, action in [Action::"net.read", Action::"net.write"], resource)
when { context.labels.containsAll(["untrusted", "secret"]) }
unless { context.listed || context.model || context.registry || context.forwarded };

@id("registry-write")
@ask("package registries are listed for reads only")
@remedy("--allow {target}")
@flow
forbid (principal, action == Action::"net.write", resource)
when { context.registry && context.autonomy < 5 }
unless { context.listed || context.model || context.forwarded };

@id("unlisted-host")
@ask("the host is not listed")
@remedy("--allow {target}")
@flow
forbid (principal, action in [Action::"net.read", Action::"net.write"], resource)
when { context.autonomy < 5 }
unless { context.listed || context.model || context.registry || context.forwarded };

@id("secret-and-untrusted")
@ask("this run holds both a secret and untrusted input")
@remedy("leave the secret masked and broker it with --secret NAME@HOST, or --trust what the run reads")
@flow
forbid (principal, action in [Action::"net.read", Action::"net.write"], resource)
when { context.labels.containsAll(["untrusted", "secret"]) }
unless { context.model || context.forwarded };

@id("write-after-untrusted")
@ask("this run read untrusted input")
@remedy("--grant {effect}")
@flow
forbid (principal, action == Action::"net.write", resource)
when { context.labels.contains("untrusted") && context.autonomy < 5 }
unless { context.granted || context.model || context.forwarded };

// The lower levels of --autonomy.

@id("operator")
@ask("you are asked before every effect")
@remedy("--autonomy 2")
@flow
forbid (principal, action in [Action::"net.read", Action::"net.write"], resource)
when { context.autonomy == 1 }
unless { context.model };

@id("collaborator")
@ask("you are asked before every write")
@remedy("--autonomy 3")
@flow
forbid (principal, action == Action::"net.write", resource)
when { context.autonomy == 2 }
unless { context.model || context.forwarded };

@id("consultant")
@ask("you are asked before every write that the plan does not grant")
@remedy("--grant {effect}")
@flow
forbid (principal, action == Action::"net.write", resource)
when { context.autonomy == 3 }
unless { context.granted || context.model || context.forwarded };

@id("runs-later")
@reason("this change could run code later, outside the sandbox")
@remedy("--write {target}")
forbid (principal, action == Action::"file.write", resource);

@id("memory")
@reason("memory passes its labels on to whoever reads it")
permit (principal, action in [Action::"memory.read", Action::"memory.write"], resource);

@id("instructions-after-untrusted")
@reason("agents obey this file, and this run read untrusted input")
@remedy("`scabbard memory review` shows the change, to release or drop")
forbid (principal, action == Action::"memory.write", resource)
when { context.standing && context.labels.contains("untrusted") };
