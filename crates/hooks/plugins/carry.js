import { spawn } from "node:child_process";
import { existsSync } from "node:fs";

/** Whether a sandbox has loaded a copy of its own, for which this one stands back. */
const isDouble = () => UNLESS !== null && existsSync(UNLESS);

/**
 * Gives one report to `scabbard hook`. Whatever goes wrong is a refusal.
 * @param {string} folder where the client works
 * @param {object} report
 * @returns {Promise<{refusal?: string, notice?: string}>}
 */
function carry(folder, report) {
  const failed = (why) => ({ refusal: `scabbard: the hook failed, so this is refused: ${why}` });
  return new Promise((resolve) => {
    const [input, said] = [JSON.stringify({ cwd: folder, ...report }), { stdout: "", stderr: "" }];
    const hook = spawn(COMMAND[0], COMMAND.slice(1), { cwd: folder });
    hook.on("error", (error) => resolve(failed(error.message)));
    hook.on("close", (status, signal) => {
      if (status !== 0) return resolve(failed(said.stderr.trim() || (signal ?? `status ${status}`)));
      try {
        const answer = JSON.parse(said.stdout || "{}");
        resolve({ refusal: answer.reason, notice: answer.systemMessage });
      } catch (error) {
        resolve(failed(error.message));
      }
    });
    for (const name of Object.keys(said)) hook[name].setEncoding("utf8").on("data", (text) => (said[name] += text));
    // A hook that does not read its report ends with a status that says so.
    hook.stdin.on("error", () => {}).end(input);
  }).catch((error) => failed(error.message));
}
