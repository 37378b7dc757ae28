// The CI pack's rules.

@id("ci-secret")
@reason("this job holds both a secret and untrusted input")
@remedy("pass the secret with --secret NAME@HOST, not with --env or --read")
@flow
forbid (principal, action in [Action::"net.read", Action::"net.write"], resource)
when { context.labels.containsAll(["untrusted", "secret"]) }
unless { context.model };

@id("ci-hosted")
@reason("the model's provider would call a server for the job, out of Scabbard's sight")
@remedy("have the agent call that server itself")
forbid (principal, action == Action::"net.write", resource)
when { context.hosted };

@id("ci-secret-call")
@reason("this job holds both a secret and untrusted input")
@remedy("keep the secret from the run and broker it with --secret NAME@HOST")
@flow
forbid (principal, action == Action::"tool.call", resource)
when { context.outgoing && context.labels.containsAll(["untrusted", "secret"]) };

@id("ci-own-plan")
@reason("only a person makes the plan here")
@remedy("name the effects with --plan or --grant")
forbid (principal, action == Action::"tool.call", resource)
when { context.server == "scabbard" && context.tool == "propose_plan" };
