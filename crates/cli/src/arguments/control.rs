//! The options of the commands that act on runs that are going.

use clap::{ArgGroup, Args};

#[derive(Args)]
pub(crate) struct Approvals {
    /// Only this ask, with all of its text
    pub id: Option<String>,
    /// List the answers that this project remembers instead
    #[arg(long, conflicts_with = "id")]
    pub always: bool,
    /// Forget a remembered answer, in runs that are going too
    #[arg(long, value_name = "ID", conflicts_with_all = ["id", "json"])]
    pub forget: Option<String>,
    /// Print JSON Lines
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
#[command(group(ArgGroup::new("span")))]
pub(crate) struct Approve {
    /// The ask's id, or the start of it
    pub id: String,
    /// Only the request that was shown [default, unless `approvals` names another]
    #[arg(long, group = "span")]
    pub once: bool,
    /// All that the ask covers, until the run ends
    #[arg(long, group = "span")]
    pub run: bool,
    /// All that the ask covers, in every run of its project
    #[arg(long, group = "span")]
    pub always: bool,
    /// Answer the agent's question with these words
    #[arg(long, group = "span", value_name = "TEXT")]
    pub reply: Option<String>,
}

#[derive(Args)]
pub(crate) struct Deny {
    /// The ask's id, or the start of it
    #[arg(required_unless_present = "all")]
    pub id: Option<String>,
    /// Every ask that is waiting
    #[arg(long, conflicts_with_all = ["id", "stop"])]
    pub all: bool,
    /// Stop its run too
    #[arg(long)]
    pub stop: bool,
}

#[derive(Args)]
#[command(group(ArgGroup::new("addition").required(true).multiple(true)))]
pub(crate) struct Widen {
    /// A run's id, or the start of it [default: this workspace's latest]
    pub run: Option<String>,
    /// List a host
    #[arg(long, value_name = "HOST[:PORT]", group = "addition")]
    pub allow: Vec<String>,
    /// List a host that resolves to a private address
    #[arg(long, value_name = "HOST[:PORT]", group = "addition")]
    pub allow_private: Vec<String>,
    /// Broker $NAME of this shell to HOST, or give a secret of that name a new value
    #[arg(long, value_name = "NAME@HOST", group = "addition")]
    pub secret: Vec<String>,
    /// Let the sandbox reach this port on your localhost
    #[arg(long, value_name = "PORT", group = "addition")]
    pub forward: Vec<String>,
    /// Add a step to the plan
    #[arg(long, value_name = "METHOD HOST/PATH", group = "addition")]
    pub grant: Vec<String>,
}
