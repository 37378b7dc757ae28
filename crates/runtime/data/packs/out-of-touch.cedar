// What holds once a machine has not heard from its organisation's server for as long as the pack allows. It may have
// missed a revocation by then, so nothing that changes the world goes unasked.

@id("out-of-touch")
@ask("this machine has been out of touch with your organisation's server for too long")
@remedy("start `scabbard team link`, and see what `scabbard team status` says")
forbid (principal, action == Action::"net.write", resource)
when { !context.model && !context.telemetry };

@id("out-of-touch")
@ask("this machine has been out of touch with your organisation's server for too long")
@remedy("start `scabbard team link`, and see what `scabbard team status` says")
forbid (principal, action == Action::"tool.call", resource)
when { context.side_effects != "none" };

@id("out-of-touch-host")
@reason("this machine has been out of touch with your organisation's server for too long to take on a new host")
@remedy("start `scabbard team link`, and see what `scabbard team status` says")
forbid (principal, action in [Action::"net.read", Action::"net.write"], resource)
when { !context.listed && !context.model && !context.forwarded && !context.telemetry };
