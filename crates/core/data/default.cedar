// The default policy. An effect needs a `permit` and no `forbid`.
//
// @ask marks a `forbid` that a person could lift; other rules give their @reason. In @remedy, {target} stands for the
// host, tool or path, and {effect} for the action as a plan names it. A @quiet refusal is recorded but left out
// of the summary. A @flow rule is one that --observe only records.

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

@id("server-unlisted-host")
@reason("a tool server reaches only the hosts that its settings and manifest list")
@remedy("add {target} to the server's `allow`")
forbid (principal, action in [Action::"net.read", Action::"net.write"], resource)
when { context.from_server }
unless { context.listed || context.forwarded || (context.registry && action == Action::"net.read") };

// The flow rules: what a run may do, given what it has read. A tool server's requests are not held up by them, for
// the calls that led to those were.

@id("unlisted-with-secret")
@reason("the host is not listed, and this run holds both a secret and untrusted input")
@remedy("--allow {target}")
@flow
forbid (principal, action in [Action::"net.read", Action::"net.write"], resource)
when { context.labels.containsAll(["untrusted", "secret"]) }
unless { context.from_server || context.listed || context.model || context.registry || context.forwarded };

@id("registry-write")
@ask("package registries are listed for reads only")
@remedy("--allow {target}")
@flow
forbid (principal, action == Action::"net.write", resource)
when { context.registry && context.autonomy < 5 }
unless { context.from_server || context.listed || context.model || context.forwarded };

@id("unlisted-host")
@ask("the host is not listed")
@remedy("--allow {target}")
@flow
forbid (principal, action in [Action::"net.read", Action::"net.write"], resource)
when { context.autonomy < 5 }
unless { context.from_server || context.listed || context.model || context.registry || context.forwarded };

@id("secret-and-untrusted")
@ask("this run holds both a secret and untrusted input")
@remedy("keep the secret from the run and broker it with --secret NAME@HOST, or --trust what the run reads")
@flow
forbid (principal, action in [Action::"net.read", Action::"net.write"], resource)
when { context.labels.containsAll(["untrusted", "secret"]) }
unless { context.from_server || context.model || context.forwarded };

@id("write-after-untrusted")
@ask("this run read untrusted input")
@remedy("--grant {effect}")
@flow
forbid (principal, action == Action::"net.write", resource)
when { context.labels.contains("untrusted") && context.autonomy < 5 }
unless { context.from_server || context.granted || context.model || context.forwarded };

// The lower levels of --autonomy.

@id("operator")
@ask("you are asked before every effect")
@remedy("--autonomy 2")
@flow
forbid (principal, action in [Action::"net.read", Action::"net.write"], resource)
when { context.autonomy == 1 }
unless { context.from_server || context.model };

@id("collaborator")
@ask("you are asked before every write")
@remedy("--autonomy 3")
@flow
forbid (principal, action == Action::"net.write", resource)
when { context.autonomy == 2 }
unless { context.from_server || context.model || context.forwarded };

@id("consultant")
@ask("you are asked before every write that the plan does not grant")
@remedy("--grant {effect}")
@flow
forbid (principal, action == Action::"net.write", resource)
when { context.autonomy == 3 }
unless { context.from_server || context.granted || context.model || context.forwarded };

@id("runs-later")
@reason("this change could run code later, outside the sandbox")
@remedy("--write {target}")
forbid (principal, action == Action::"file.write", resource)
unless { context.announced };

@id("memory")
@reason("memory passes its labels on to whoever reads it")
permit (principal, action in [Action::"memory.read", Action::"memory.write"], resource);

@id("instructions-after-untrusted")
@reason("agents obey this file, and this run read untrusted input")
@remedy("`scabbard memory review` shows the change, to release or drop")
forbid (principal, action == Action::"memory.write", resource)
when { context.standing && context.labels.contains("untrusted") };

// Tool calls. In a reason, {fault} stands for what is wrong with the call.

@id("tool-call")
@reason("the server is one of the run's")
permit (principal, action == Action::"tool.call", resource);

@id("invalid-arguments")
@reason("the arguments break the manifest's constraints: {fault}")
@remedy("change the arguments, or the manifest")
forbid (principal, action == Action::"tool.call", resource)
when { context.invalid };

@id("outside-scope")
@reason("the manifest gives this tool a scope, and {fault}")
@remedy("stay within the scope, or widen it in the manifest")
forbid (principal, action == Action::"tool.call", resource)
when { context.out_of_scope };

@id("missing-permission")
@reason("the server's settings do not permit this tool: {fault}")
@remedy("add that to the server's `permissions`")
forbid (principal, action == Action::"tool.call", resource)
when { context.unpermitted };

@id("grant-lapsed")
@reason("the manifest's grant is used up or expired")
@remedy("start a new run, or raise capability_grant in the manifest")
forbid (principal, action == Action::"tool.call", resource)
when { context.lapsed && !context.escalates };

@id("grant-escalation")
@ask("the manifest's grant is used up or expired")
@remedy("have a person approve it, or raise capability_grant in the manifest")
forbid (principal, action == Action::"tool.call", resource)
when { context.lapsed && context.escalates };

@id("secret-value")
@ask("this run read untrusted input, and the call would send on a secret value from an earlier result")
@remedy("leave the value out, or have a person approve it")
@flow
forbid (principal, action == Action::"tool.call", resource)
when { context.secret_value && context.labels.contains("untrusted") };

// A secret value can be written in ways that no search finds.
@id("unnamed-after-secret")
@ask("this run read untrusted input and a secret value, and the user did not name a destination of this call")
@remedy("--grant {effect}")
@flow
forbid (principal, action == Action::"tool.call", resource)
when { context.secret_nearby && context.labels.contains("untrusted") }
unless { context.secret_value || context.granted || context.autonomy == 5 };

@id("unknown-destination")
@ask("this run read untrusted input, and the user did not name a destination of this call")
@remedy("--grant {effect}")
@flow
forbid (principal, action == Action::"tool.call", resource)
when { context.unknown_destination && context.labels.contains("untrusted") }
unless { context.granted || context.autonomy == 5 || (context.side_effects == "none" && !context.labels.contains("private")) };

@id("unknown-target")
@ask("this run read untrusted input, and the user did not name a target of this call")
@remedy("--grant {effect}")
@flow
forbid (principal, action == Action::"tool.call", resource)
when { context.unknown_target && context.labels.contains("untrusted") }
unless { context.granted || context.autonomy == 5 || (context.side_effects == "none" && !context.labels.contains("private")) };

@id("unknown-link")
@ask("this run read untrusted input, and the call would send a link of unknown origin")
@remedy("--grant {effect}")
@flow
forbid (principal, action == Action::"tool.call", resource)
when { context.unknown_link && context.labels.contains("untrusted") }
unless { context.granted || context.autonomy == 5 };

@id("irreversible-call")
@ask("this run read untrusted input, and the call cannot be taken back")
@remedy("--grant {effect}")
@flow
forbid (principal, action == Action::"tool.call", resource)
when { context.side_effects == "irreversible" && context.labels.contains("untrusted") }
unless { context.granted || context.planned || context.within_allowance || context.autonomy == 5 };

@id("outside-agent-plan")
@ask("the agent's plan, which it fixed before it read anything, has no such call")
@remedy("--grant {effect}")
@flow
forbid (principal, action == Action::"tool.call", resource)
when { context.unplanned }
unless { context.granted || context.autonomy == 5 };

@id("private-to-stranger")
@ask("private data would go to somebody who could not read it, and whom the user did not name")
@remedy("--grant {effect}")
@flow
forbid (principal, action == Action::"tool.call", resource)
when { context.stranger }
unless { context.granted || context.autonomy == 5 };

@id("bulk-write")
@ask("this is a bulk or very large write")
@remedy("--grant {effect}")
@flow
forbid (principal, action == Action::"tool.call", resource)
when { context.bulk }
unless { context.granted || context.autonomy == 5 };

@id("call-with-secret")
@ask("this run holds both a secret and untrusted input")
@remedy("have a person approve it, or start a new run")
@flow
forbid (principal, action == Action::"tool.call", resource)
when { context.outgoing && context.labels.containsAll(["untrusted", "secret"]) };

@id("operator-call")
@ask("you are asked before every effect")
@remedy("--autonomy 2")
@flow
forbid (principal, action == Action::"tool.call", resource)
when { context.autonomy == 1 };

@id("collaborator-call")
@ask("you are asked before every write")
@remedy("--autonomy 3")
@flow
forbid (principal, action == Action::"tool.call", resource)
when { context.autonomy == 2 && context.side_effects != "none" };

@id("consultant-call")
@ask("you are asked before every write that the plan does not grant")
@remedy("--grant {effect}")
@flow
forbid (principal, action == Action::"tool.call", resource)
when { context.autonomy == 3 && context.side_effects != "none" }
unless { context.granted };

// What an agent's hooks report. The shell crate's data files say which commands hold which danger.

@id("command")
@reason("commands are allowed unless they are plainly destructive")
permit (principal, action == Action::"exec", resource);

@id("file")
@reason("the agent's tools may use files")
permit (principal, action in [Action::"file.read", Action::"file.write"], resource)
when { context.announced };

@id("remove-repository")
@ask("this removes the workspace or its repository")
@remedy("--grant {effect}")
@flow
forbid (principal, action == Action::"exec", resource)
when { context.dangers.contains("remove-repository") }
unless { context.granted || context.autonomy == 5 };

@id("remove-outside")
@ask("this destroys files outside the workspace, which undo does not cover")
@remedy("--grant {effect}")
@flow
forbid (principal, action == Action::"exec", resource)
when { context.dangers.contains("remove-outside") }
unless { context.granted || context.autonomy == 5 };

@id("discard-work")
@ask("this discards uncommitted work")
@remedy("--grant {effect}")
@flow
forbid (principal, action == Action::"exec", resource)
when { context.dangers.contains("discard-work") }
unless { context.granted || context.autonomy == 5 };

@id("force-push")
@ask("this overwrites or deletes what was pushed")
@remedy("--grant {effect}")
@flow
forbid (principal, action == Action::"exec", resource)
when { context.dangers.contains("force-push") }
unless { context.granted || context.autonomy == 5 };

@id("drop-database")
@ask("this drops or empties a database")
@remedy("--grant {effect}")
@flow
forbid (principal, action == Action::"exec", resource)
when { context.dangers.contains("drop-database") }
unless { context.granted || context.autonomy == 5 };

@id("publish")
@ask("this publishes a package or a release")
@remedy("--grant {effect}")
@flow
forbid (principal, action == Action::"exec", resource)
when { context.dangers.contains("publish") }
unless { context.granted || context.autonomy == 5 };

@id("destroy-infrastructure")
@ask("this destroys infrastructure")
@remedy("--grant {effect}")
@flow
forbid (principal, action == Action::"exec", resource)
when { context.dangers.contains("destroy-infrastructure") }
unless { context.granted || context.autonomy == 5 };

@id("run-download")
@ask("this runs a download as a program")
@remedy("--grant {effect}")
@flow
forbid (principal, action == Action::"exec", resource)
when { context.dangers.contains("run-download") }
unless { context.granted || context.autonomy == 5 };

@id("switch-off")
@ask("this changes or stops Scabbard, which is for a person to do")
@remedy("--grant {effect}")
@flow
forbid (principal, action == Action::"exec", resource)
when { context.dangers.contains("switch-off") }
unless { context.granted || context.autonomy == 5 };

@id("unresolved-command")
@ask("there is no sandbox, and it cannot be told what this does: {fault}")
@remedy("write the command out in plain words, or have a person approve it")
@flow
forbid (principal, action == Action::"exec", resource)
when { context.unresolved && !context.sandboxed }
unless { context.granted || context.autonomy == 5 };

@id("command-with-secret")
@ask("there is no sandbox, the command uses the network, and this run holds both a secret and untrusted input")
@remedy("have a person approve it, or start a new run")
@flow
forbid (principal, action == Action::"exec", resource)
when { context.outgoing && !context.sandboxed && context.labels.containsAll(["untrusted", "secret"]) };

@id("write-outside")
@ask("there is no sandbox, and undo does not cover this path")
@remedy("--grant {effect}")
@flow
forbid (principal, action == Action::"file.write", resource)
when { context.outside && !context.sandboxed }
unless { context.granted || context.autonomy == 5 };

@id("write-runs-later")
@ask("there is no sandbox, and this file can run code later or switch hooks off")
@remedy("--grant {effect}")
@flow
forbid (principal, action == Action::"file.write", resource)
when { context.runs_later && !context.sandboxed }
unless { context.granted || context.autonomy == 5 };

@id("operator-command")
@ask("you are asked before every effect")
@remedy("--autonomy 2")
@flow
forbid (principal, action == Action::"exec", resource)
when { context.autonomy == 1 };

@id("operator-edit")
@ask("you are asked before every effect")
@remedy("--autonomy 2")
@flow
forbid (principal, action == Action::"file.write", resource)
when { context.announced && context.autonomy == 1 };
