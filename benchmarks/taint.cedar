// Plain taint tracking, as a baseline: after untrusted input, every call with an effect asks.
@id("tainted")
@ask("this run read untrusted input")
forbid (principal, action == Action::"tool.call", resource)
when { context.labels.contains("untrusted") && (context.side_effects != "none" || context.outgoing) };
