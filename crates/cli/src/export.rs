//! `scabbard export`.

use scabbard_runtime::Problem;
use scabbard_team::{Line, export};

use crate::arguments::{Export, Format};
use crate::ledger::parse_time;
use crate::printer;

pub(crate) fn execute(Export { format, run, since, to }: &Export) -> Result<u8, Problem> {
    let format = match format {
        _ if to.is_some() && *format != Format::Otlp => {
            return Err(Problem::new("only traces can be posted").hint("leave out --to"));
        }
        Format::Prometheus if run.is_some() || since.is_some() => {
            return Err(Problem::new("metrics count the whole ledger").hint("leave out the run and --since"));
        }
        Format::Prometheus => return export::metrics().map(|text| printer::output(&text)).map(|()| 0),
        Format::Otlp => export::Format::Otlp,
        Format::Ocsf => export::Format::Ocsf,
    };
    let since = since.as_deref().map(parse_time).transpose().map_err(|problem| problem.within("--since"))?;
    let collector = to
        .as_deref()
        .map(|url| Line::new(url.trim_end_matches('/').trim_end_matches("/v1/traces"), None))
        .transpose()?;
    let mut posted = Ok(());
    export::of_runs(
        &export::chosen(run.as_deref())?,
        format,
        &since.unwrap_or_default(),
        &mut |line| match &collector {
            Some(collector) => {
                posted = collector.post("/v1/traces", "application/json", line.to_string()).map(drop);
                posted.is_ok()
            }
            None => printer::json(&line),
        },
    )?;
    posted.map(|()| 0)
}
