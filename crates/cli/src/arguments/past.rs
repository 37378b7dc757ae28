//! The options of the commands for undo, memory and incidents.

use std::path::PathBuf;

use clap::{Args, Subcommand};

// Some of a run's changes.
#[derive(Args)]
pub(crate) struct Changes {
    /// A run's id [default: this workspace's latest], and the paths to keep to [default: all]
    #[arg(value_name = "RUN|PATH")]
    pub words: Vec<PathBuf>,
    /// Paths that could be taken for a run's id
    #[arg(last = true, value_name = "PATH")]
    pub paths: Vec<PathBuf>,
    /// Only what followed the first untrusted input, or the last checkpoint before this event
    #[arg(long, value_name = "EVENT|untrusted")]
    pub to: Option<String>,
    /// Only what one step changed: give the event of its tool call, or of its checkpoint
    #[arg(long, value_name = "EVENT", conflicts_with = "to")]
    pub step: Option<String>,
    /// Print JSON Lines
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub(crate) struct Undo {
    #[command(flatten)]
    pub changes: Changes,
    /// Only say what would be done
    #[arg(long, short = 'n')]
    pub dry_run: bool,
    /// Overwrite what was changed after the run too
    #[arg(long)]
    pub force: bool,
}

#[derive(Args)]
pub(crate) struct Revoke {
    /// The id of a run, a memory entry or a token; a secret's name; a URL, which may end in `*`; a host;
    /// skill:NAME or server:NAME, with @VERSION or @*; sha256:HASH; key:PEM; or publisher:NAME
    #[arg(required_unless_present_any = ["import", "list"])]
    pub id: Option<String>,
    /// Revoke all that a signed list names
    #[arg(long, value_name = "FILE", conflicts_with_all = ["id", "run"])]
    pub import: Option<PathBuf>,
    /// List the revoked skills, servers and keys
    #[arg(long, conflicts_with_all = ["id", "import", "run", "repair", "dry_run"])]
    pub list: bool,
    /// Take back the revocation of a skill, a server or a key
    #[arg(long, conflicts_with_all = ["import", "list", "run", "repair", "dry_run"])]
    pub lift: bool,
    /// Look for it only in this run [default: in all]
    #[arg(long)]
    pub run: Option<String>,
    /// Also undo what the affected runs did to files once they were exposed
    #[arg(long)]
    pub repair: bool,
    /// Only say what would be done
    #[arg(long, short = 'n')]
    pub dry_run: bool,
    /// Overwrite what was changed after those runs too
    #[arg(long, requires = "repair")]
    pub force: bool,
    /// Print JSON Lines
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub(crate) struct Report {
    /// A run's id, or the start of it [default: this workspace's latest]
    pub run: Option<String>,
    /// One page of HTML in place of Markdown [default for a file that ends in .html]
    #[arg(long)]
    pub html: bool,
    /// Write to this file [default: standard output]
    #[arg(long, short, value_name = "FILE")]
    pub output: Option<PathBuf>,
}

#[derive(Subcommand)]
pub(crate) enum Memory {
    /// List this project's entries
    List {
        /// Also the versions that others have replaced
        #[arg(long)]
        all: bool,
        /// Print JSON Lines
        #[arg(long)]
        json: bool,
    },
    /// Print an entry with its provenance
    Show {
        id: String,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Show each change that waits for you, and where it came from; on a terminal, release or drop it
    Review {
        /// Only this entry
        id: Option<String>,
        /// Print JSON Lines
        #[arg(long)]
        json: bool,
    },
    /// Vouch for entries: they take effect, and pass no label on
    Release {
        #[command(flatten)]
        chosen: Chosen,
        /// Overwrite a file that has changed since
        #[arg(long)]
        force: bool,
    },
    /// Drop entries; `scabbard revoke` also follows what derives from one
    #[command(visible_alias = "drop")]
    Revoke(Chosen),
    /// Find entries by their words; inside a run, recall records and take on their labels
    #[command(visible_alias = "recall")]
    Search {
        /// With none, the newest records come first
        words: Vec<String>,
        /// At most this many
        #[arg(long, short = 'n', value_name = "N", default_value_t = 10)]
        limit: usize,
        /// Print JSON Lines
        #[arg(long)]
        json: bool,
    },
    /// Store a record for later runs in this project
    Remember {
        /// The text, or - to read it from the input
        #[arg(required = true)]
        text: Vec<String>,
        /// Purge it after this long, such as 30d
        #[arg(long, value_name = "TIME")]
        expires: Option<String>,
        /// Purge it after this many recalls
        #[arg(long, value_name = "N")]
        max_recalls: Option<u32>,
        /// How sure it is
        #[arg(long, value_name = "0..100")]
        confidence: Option<u8>,
        /// Let no other run recall it
        #[arg(long)]
        private: bool,
    },
    /// Sign with a new key from now on; old signatures still verify
    RotateKey,
}

#[derive(Args)]
pub(crate) struct Chosen {
    /// Their ids, or the start of each
    #[arg(required_unless_present = "all")]
    pub ids: Vec<String>,
    /// All of this project's that wait for review
    #[arg(long, conflicts_with = "ids")]
    pub all: bool,
}
