/** A name as opencode gives it to the model. */
const flat = (name) => name.replace(/[^a-zA-Z0-9_-]/g, "_");

// opencode takes every export for a plugin.
export const Scabbard = async ({ directory, client }) => {
  if (isDouble()) return {};
  /** The sub-agents that are going, by their session: the conversation that each belongs to, and its kind. */
  const helpers = new Map();
  const conversations = new Set();
  let servers = [];

  const tell = async (event, session, more = {}) => {
    const helper = helpers.get(session);
    const whose = helper ? { ...helper, agent_id: session } : { session_id: session };
    conversations.add(whose.session_id);
    const answer = await carry(directory, { hook_event_name: event, ...whose, ...more });
    // Of an error at a prompt, the user would see only that there was one.
    const message = answer.notice ?? (event === "prompt" && answer.refusal);
    if (message) client.tui.showToast({ body: { message, variant: "warning" } }).catch(() => {});
    return answer;
  };
  const obey = ({ refusal }) => {
    if (refusal) throw new Error(refusal);
  };
  const call = (tool, id, input) => {
    const name = servers.find((server) => tool.startsWith(`${flat(server)}_`));
    const mcp_server = name && { name, tool_name: tool.slice(flat(name).length + 1) };
    return { tool_name: tool, tool_use_id: id, tool_input: input, mcp_server };
  };

  return {
    config: async ({ mcp }) => {
      servers = Object.keys(mcp ?? {}).sort((a, b) => b.length - a.length);
    },
    "chat.message": async ({ sessionID }, { parts }) => {
      const typed = parts.filter((part) => part.type === "text" && !part.synthetic);
      obey(await tell("prompt", sessionID, { prompt: typed.map((part) => part.text).join("\n") }));
    },
    "tool.execute.before": async ({ tool, sessionID, callID }, { args }) =>
      obey(await tell("before", sessionID, call(tool, callID, args))),
    "tool.execute.after": async ({ tool, sessionID, callID, args }, result) =>
      obey(await tell("after", sessionID, { ...call(tool, callID, args), tool_response: result?.output ?? result })),
    event: async ({ event: { type, properties } }) => {
      const { info, part, sessionID } = properties ?? {};
      if (type === "session.created" && info.parentID) {
        const session_id = helpers.get(info.parentID)?.session_id ?? info.parentID;
        helpers.set(info.id, { session_id, agent_type: info.agent });
      } else if (type === "session.idle") {
        await tell(helpers.has(sessionID) ? "helper-end" : "turn-end", sessionID);
      } else if (type === "message.part.updated" && part.type === "tool" && part.state.status === "error") {
        // A tool that throws gets no `after`.
        await tell("after", part.sessionID, { ...call(part.tool, part.callID, part.state.input), error: part.state.error });
      }
    },
    dispose: async () => {
      for (const session of conversations) await tell("end", session);
    },
  };
};
