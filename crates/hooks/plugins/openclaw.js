/** Longer than a hook waits for a person. */
const WAIT = { timeoutMs: 86_400_000 };
const MOST_SESSIONS = 1024;
// OpenClaw loads a plugin several times in one process.
const state = (globalThis[Symbol.for("scabbard")] ??= { folders: new Map(), told: Promise.resolve() });

export default {
  id: "scabbard",
  name: "Scabbard",
  register(api) {
    if (isDouble()) return;
    const isHelper = (key) => key?.includes(":subagent:");

    const tell = (event, { sessionKey, sessionId, workspaceDir }, more = {}) => {
      if (workspaceDir) {
        state.folders.delete(sessionKey);
        state.folders.set(sessionKey, (state.latest = workspaceDir));
        if (state.folders.size > MOST_SESSIONS) state.folders.delete(state.folders.keys().next().value);
      }
      const whose = isHelper(sessionKey) ? { agent_id: sessionKey } : { session_id: sessionId };
      const folder = state.folders.get(sessionKey) ?? state.latest ?? process.cwd();
      return carry(folder, { hook_event_name: event, ...whose, ...more }).then((answer) => {
        if (answer.notice) api.logger.warn(answer.notice);
        return answer;
      });
    };
    // OpenClaw does not wait for these, and the next call must not come before them.
    const note = (...report) => (state.told = state.told.then(() => tell(...report)).then(() => {}));
    const call = ({ toolName, toolCallId, params }) => ({ tool_name: toolName, tool_use_id: toolCallId, tool_input: params });

    api.on(
      "before_agent_run",
      async ({ prompt, senderIsOwner }, context) => {
        const isFromPerson = context.trigger === "user" && !context.inputProvenance && !isHelper(context.sessionKey);
        const said = !isFromPerson ? {} : senderIsOwner ? { prompt } : { is_foreign: true };
        const { refusal } = await tell("prompt", context, said);
        return refusal ? { outcome: "block", reason: refusal, message: refusal } : { outcome: "pass" };
      },
      WAIT,
    );
    api.on(
      "before_tool_call",
      async (event, context) => {
        // In code mode, `exec` runs a script of the model's, whose calls are reported one by one.
        if (event.toolKind === "code_mode_exec") return undefined;
        await state.told;
        const { refusal } = await tell("before", context, call(event));
        return refusal ? { block: true, blockReason: refusal } : undefined;
      },
      WAIT,
    );
    api.on("after_tool_call", (event, context) =>
      note("after", context, { ...call(event), tool_response: event.result, error: event.error }),
    );
    api.on("agent_end", (_, context) => note(isHelper(context.sessionKey) ? "helper-end" : "turn-end", context));
  },
};
