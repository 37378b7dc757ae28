// The strict pack's rules.

@id("strict-secret")
@reason("this run holds both a secret and untrusted input")
@remedy("keep the secret from the run and broker it with --secret NAME@HOST")
@flow
forbid (principal, action in [Action::"net.read", Action::"net.write"], resource)
when { context.labels.containsAll(["untrusted", "secret"]) }
unless { context.model };

@id("strict-unlisted")
@reason("the host is not listed, and this run read untrusted input")
@remedy("--allow {target}")
@flow
forbid (principal, action in [Action::"net.read", Action::"net.write"], resource)
when { context.labels.contains("untrusted") }
unless { context.listed || context.model || context.registry || context.forwarded || context.telemetry };

@id("strict-forwarded")
@ask("this run read untrusted input, and the port leads to a server of yours")
@remedy("--grant {effect}")
@flow
forbid (principal, action == Action::"net.write", resource)
when { context.forwarded && context.labels.contains("untrusted") }
unless { context.granted || context.trusted };

@id("strict-delete")
@ask("a deletion asks even if the plan grants it")
@remedy("run without --pack strict")
forbid (principal, action == Action::"net.write", resource)
when { context.method == "DELETE" }
unless { context.model || context.forwarded || context.from_server };

@id("strict-hosted")
@reason("the model's provider would call a server for the run, out of Scabbard's sight")
@remedy("have the agent call that server itself")
forbid (principal, action == Action::"net.write", resource)
when { context.hosted };

@id("strict-secret-call")
@reason("this run holds both a secret and untrusted input")
@remedy("keep the secret from the run and broker it with --secret NAME@HOST")
@flow
forbid (principal, action == Action::"tool.call", resource)
when { context.outgoing && context.labels.containsAll(["untrusted", "secret"]) };

@id("strict-own-plan")
@reason("only a person makes the plan here")
@remedy("name the effects with --plan or --grant")
forbid (principal, action == Action::"tool.call", resource)
when { context.server == "scabbard" && context.tool == "propose_plan" };

@id("strict-irreversible")
@ask("an irreversible call asks even if the plan grants it")
@remedy("run without --pack strict")
forbid (principal, action == Action::"tool.call", resource)
when { context.side_effects == "irreversible" };
