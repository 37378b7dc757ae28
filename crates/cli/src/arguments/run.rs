//! The options of `scabbard run`.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::Args;
use scabbard_runtime::Options;

#[derive(Args)]
pub(crate) struct Run {
    /// The command and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    pub command: Vec<OsString>,
    #[command(flatten)]
    pub terms: Terms,
    /// Have the model draft a plan from the task, for you to confirm
    #[arg(long, help_heading = "Guardrails")]
    pub draft_plan: bool,
}

// The options of a run, which the gateway takes too.
#[derive(Args)]
pub(crate) struct Terms {
    /// What you want done; the people and things that it names need no approval
    #[arg(long, value_name = "TEXT")]
    pub task: Option<String>,
    #[command(flatten)]
    pub rules: Rules,
    /// Only record what the flow rules would have stopped
    #[arg(long, help_heading = "Policy")]
    pub observe: bool,
    /// Print no notices and no summary
    #[arg(long, short)]
    pub quiet: bool,

    /// `namespaces`, or the weaker `landlock` [default: `auto`, the stronger one that the machine allows]
    #[arg(long, value_name = "KIND", help_heading = "Files")]
    pub sandbox: Option<String>,
    /// Show a file or folder read-only; a secret file is then not masked, and opening it labels the run
    #[arg(long, value_name = "PATH", help_heading = "Files")]
    pub read: Vec<PathBuf>,
    /// Show a file or folder writable; a guarded file may then change
    #[arg(long, value_name = "PATH", help_heading = "Files")]
    pub write: Vec<PathBuf>,
    /// Hide what matches
    #[arg(long, value_name = "GLOB", help_heading = "Files")]
    pub hide: Vec<String>,
    /// Let a file that a labelled run wrote label this run when it is opened
    #[arg(long, help_heading = "Files")]
    pub file_labels: bool,

    /// Take no checkpoints; memory is still protected
    #[arg(long, help_heading = "Undo")]
    pub no_undo: bool,
    /// Leave what matches out of the checkpoints
    #[arg(long, value_name = "GLOB", help_heading = "Undo")]
    pub undo_skip: Vec<String>,
    /// Keep no larger file, and show such a file read-only [default: 256MiB]
    #[arg(long, value_name = "SIZE", help_heading = "Undo")]
    pub undo_max_file: Option<String>,
    /// Give up the oldest runs' checkpoints past this size [default: 10GiB]
    #[arg(long, value_name = "SIZE", help_heading = "Undo")]
    pub undo_max_size: Option<String>,

    /// List a host that resolves to a private address
    #[arg(long, value_name = "HOST[:PORT]", help_heading = "Network")]
    pub allow_private: Vec<String>,
    /// Dial this address for that host
    #[arg(long, value_name = "HOST=ADDR:PORT", help_heading = "Network")]
    pub resolve: Vec<String>,
    /// Reach this port of the sandbox on your localhost
    #[arg(long, value_name = "PORT", help_heading = "Network")]
    pub publish: Vec<String>,

    /// Put a placeholder in $NAME, and send the real value only to HOST
    #[arg(long, value_name = "NAME@HOST", help_heading = "Environment")]
    pub secret: Vec<String>,
    /// Pass a variable as it is, or set one
    #[arg(long, value_name = "NAME[=VALUE]", help_heading = "Environment")]
    pub env: Vec<String>,

    /// How to ask you: prompt, wait or deny [default: prompt on a terminal, else deny]
    #[arg(long, value_name = "HOW", help_heading = "Approvals")]
    pub ask: Option<String>,
    /// Take silence for a no after this long [default: 60s when waiting, none at a prompt]
    #[arg(long, value_name = "TIME", help_heading = "Approvals")]
    pub ask_timeout: Option<String>,
    /// Run this for each ask, with the ask as JSON on its input
    #[arg(long, value_name = "COMMAND", help_heading = "Approvals")]
    pub notify: Option<String>,
    /// Post each ask here as JSON
    #[arg(long, value_name = "URL", help_heading = "Approvals")]
    pub webhook: Option<String>,
    /// Exit with 123 if anything was refused
    #[arg(long, help_heading = "Unattended")]
    pub fail_on_refusal: bool,
    /// Write the summary, a suggested config and the run's ledger to this folder
    #[arg(long, value_name = "DIR", help_heading = "Unattended")]
    pub report: Option<PathBuf>,

    /// Pass untrusted tool results through this: clean, redact, sanitise or soften
    #[arg(long, value_name = "NAME", value_delimiter = ',', help_heading = "Guardrails")]
    pub guard: Vec<String>,
    /// Withhold the untrusted tool results that this detector flags
    #[arg(long, value_name = "COMMAND|URL", help_heading = "Guardrails")]
    pub detector: Option<String>,
    #[command(flatten)]
    pub model: OwnModel,

    /// Stop the run after this long, such as 30m
    #[arg(long, value_name = "TIME", help_heading = "Limits")]
    pub timeout: Option<String>,
    /// Stop the run if it uses more memory, such as 4GiB
    #[arg(long, value_name = "SIZE", help_heading = "Limits")]
    pub max_memory: Option<String>,
    /// Allow this many processes and threads
    #[arg(long, value_name = "N", help_heading = "Limits")]
    pub max_procs: Option<String>,
    /// Let this much leave the sandbox, model traffic aside
    #[arg(long, value_name = "SIZE", help_heading = "Limits")]
    pub max_upload: Option<String>,
}

// The options that bear on a verdict, which the policy tools take too.
#[derive(Args)]
pub(crate) struct Rules {
    /// Read this config file too, and trust it
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// Use this agent profile, or `none` [default: by the command's name]
    #[arg(long, value_name = "NAME")]
    pub agent: Option<String>,

    /// Add these Cedar rules to the default policy
    #[arg(long, value_name = "FILE", help_heading = "Policy")]
    pub policy: Vec<PathBuf>,
    /// Add a policy pack: default, strict or ci
    #[arg(long, value_name = "NAME", help_heading = "Policy")]
    pub pack: Option<String>,
    /// Grant the effects that this TOML file names
    #[arg(long, value_name = "FILE", help_heading = "Policy")]
    pub plan: Option<PathBuf>,
    /// Grant one effect, such as 'call SERVER/TOOL', or with `pr` one new branch and one pull request
    #[arg(long, value_name = "METHOD HOST/PATH", help_heading = "Policy")]
    pub grant: Vec<String>,
    /// Count this as untrusted input from the start
    #[arg(long, value_name = "PATH|task|stdin", help_heading = "Policy")]
    pub untrusted: Vec<PathBuf>,
    /// Your part: 1 operator, 2 collaborator, 3 consultant, 4 approver, 5 observer [default: 4]
    #[arg(long, value_name = "1..5", help_heading = "Policy")]
    pub autonomy: Option<String>,

    /// List a host; `*.example.com` lists all below it
    #[arg(long, value_name = "HOST[:PORT]", help_heading = "Network")]
    pub allow: Vec<String>,
    /// List a host, and trust what comes from it
    #[arg(long, value_name = "HOST[:PORT]", help_heading = "Network")]
    pub trust: Vec<String>,
    /// Let the sandbox reach this port on your localhost
    #[arg(long, value_name = "PORT", help_heading = "Network")]
    pub forward: Vec<String>,
}

#[derive(Args)]
pub(crate) struct OwnModel {
    /// The model that Scabbard itself asks; the agent keeps its own
    #[arg(long, value_name = "NAME", help_heading = "Model")]
    pub model: Option<String>,
    /// Where it is served, such as localhost:11434/v1 [default: its API's own host]
    #[arg(long, value_name = "URL", help_heading = "Model")]
    pub model_url: Option<String>,
    /// What its server speaks: openai or anthropic [default: by the URL]
    #[arg(long, value_name = "API", help_heading = "Model")]
    pub model_api: Option<String>,
    /// The variable that holds its key
    #[arg(long, value_name = "NAME", help_heading = "Model")]
    pub model_key: Option<String>,
    /// Give up on one question to it, retries included, after this long [default: 2m]
    #[arg(long, value_name = "TIME", help_heading = "Model")]
    pub model_timeout: Option<String>,
}

impl OwnModel {
    pub(crate) fn set(self, options: &mut Options) {
        (options.model, options.model_url, options.model_api) = (self.model, self.model_url, self.model_api);
        (options.model_key, options.model_timeout) = (self.model_key, self.model_timeout);
    }
}

impl From<Rules> for Options {
    fn from(rules: Rules) -> Self {
        let mut options = Self::default();
        (options.config, options.agent, options.policy, options.pack) =
            (rules.config, rules.agent, rules.policy, rules.pack);
        (options.plan, options.grant) = (rules.plan, rules.grant);
        (options.untrusted, options.autonomy) = (rules.untrusted, rules.autonomy);
        (options.allow, options.trust, options.forward) = (rules.allow, rules.trust, rules.forward);
        options
    }
}

impl From<Terms> for Options {
    fn from(run: Terms) -> Self {
        let mut options = Self::from(run.rules);
        (options.read, options.write, options.hide) = (run.read, run.write, run.hide);
        (options.allow_private, options.resolve, options.publish) = (run.allow_private, run.resolve, run.publish);
        (options.secret, options.env, options.sandbox) = (run.secret, run.env, run.sandbox);
        (options.timeout, options.max_memory) = (run.timeout, run.max_memory);
        (options.max_procs, options.max_upload) = (run.max_procs, run.max_upload);
        (options.task, options.observe, options.quiet) = (run.task, run.observe, run.quiet);
        (options.ask, options.ask_timeout) = (run.ask, run.ask_timeout);
        (options.notify, options.webhook) = (run.notify, run.webhook);
        (options.fail_on_refusal, options.report) = (run.fail_on_refusal, run.report);
        (options.no_undo, options.undo_skip, options.file_labels) = (run.no_undo, run.undo_skip, run.file_labels);
        (options.undo_max_file, options.undo_max_size) = (run.undo_max_file, run.undo_max_size);
        (options.guard, options.detector) = (run.guard, run.detector);
        run.model.set(&mut options);
        options.progress = Some(crate::printer::progress);
        options
    }
}
