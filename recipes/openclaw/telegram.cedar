// What a plan cannot say about Telegram.

// Telegram takes every method by GET too, and to Scabbard a GET is a read, which needs no grant.
@id("telegram-by-get")
@reason("on Telegram a GET can send a message")
@remedy("send it by POST, as JSON")
forbid (principal, action == Action::"net.read", resource == Host::"api.telegram.org")
unless { context.path like "/file/bot*" }
unless {
  (context.path like "/bot*/getMe" || context.path like "/bot*/getWebhookInfo") && !(context.path like "/*/*/*")
};

// A webhook would hand all later messages to another server, and outlast the run.
@id("telegram-webhook")
@reason("the assistant polls for its messages")
@remedy("leave channels.telegram.webhookUrl unset")
forbid (principal, action == Action::"net.write", resource == Host::"api.telegram.org")
when { context.path like "*/setWebhook" };

// The answer to a button goes to whoever pressed it. Telegram fetches a thumbnail or cover that is a URL.
@id("telegram-side-door")
@ask("this could reach somebody other than you")
forbid (principal, action == Action::"net.write", resource == Host::"api.telegram.org")
when {
  (context.path like "*/answerCallbackQuery" && (context.arguments.hasTag("/text") || context.arguments.hasTag("/url")))
  || context.arguments.hasTag("/inline_message_id")
  || context.arguments.hasTag("/cover")
  || context.arguments.hasTag("/thumbnail")
  || context.arguments.hasTag("/thumb")
};

// One of the plan's fixed notices could be given a link beside its text.
@id("telegram-preview")
@ask("Telegram would fetch a link for its preview")
forbid (principal, action == Action::"net.write", resource == Host::"api.telegram.org")
when {
  context.arguments.hasTag("/entities") || context.arguments.hasTag("/entities/0/type")
  || context.arguments.hasTag("/link_preview_options") || context.arguments.hasTag("/link_preview_options/url")
}
unless {
  context.arguments.hasTag("/link_preview_options/is_disabled")
  && context.arguments.getTag("/link_preview_options/is_disabled") == "true"
};
