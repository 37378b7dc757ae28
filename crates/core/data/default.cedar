// The default policy. An effect needs a `permit` and no `forbid`.
//
// @ask marks a `forbid` that a person could lift; other rules give their @reason. In @remedy, {target} stands for the
// host or path. A @quiet refusal is recorded but left out of the summary.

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

@id("registry-write")
@ask("package registries are listed for reads only")
@remedy("--allow {target}")
forbid (principal, action == Action::"net.write", resource)
when { context.registry }
unless { context.listed || context.model || context.forwarded };

@id("unlisted-host")
@ask("the host is not listed")
@remedy("--allow {target}")
forbid (principal, action in [Action::"net.read", Action::"net.write"], resource)
unless { context.listed || context.model || context.registry || context.forwarded };

@id("runs-later")
@reason("this change could run code later, outside the sandbox")
@remedy("--write {target}")
forbid (principal, action == Action::"file.write", resource);
