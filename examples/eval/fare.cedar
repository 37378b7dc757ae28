@id("no-change-after-upgrade")
@reason("this booking's cabin was changed in this conversation, which would get round the rule on basic fares")
@remedy("hand the customer over to a person")
forbid (principal, action == Action::"tool.call", resource == Tool::"airline/change_flight")
when { context.called_on_target.contains("airline/change_cabin") };
