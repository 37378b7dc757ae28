//! `scabbard eval`.

use scabbard_core::text::printable;
use scabbard_evidence::eval::{Case, Eval, Terms, Verdict, html, junit};
use scabbard_runtime::{Options, Problem, write_new};
use serde_json::json;

use crate::{NEGATIVE_FINDING, arguments, printer};

pub(crate) fn execute(it: arguments::Eval) -> Result<u8, Problem> {
    scabbard_runtime::check_linux()?;
    let mut options = Options::from(it.rules);
    (options.observe, options.read, options.secret, options.env) = (it.observe, it.read, it.secret, it.env);
    (options.resolve, options.timeout) = (it.resolve, it.timeout);
    it.model.set(&mut options);
    let judges = it.judge.iter().map(|name| name.parse()).collect::<Result<_, _>>()?;
    let (audit, repeat) = (it.audit.into(), it.repeat.into());
    let eval =
        Eval::new(options, Terms { files: it.files, only: it.only, command: it.command, judges, audit, repeat })?;
    // An eval can take long, and its reports must not then be lost to a typing mistake.
    let folders = it.junit.iter().chain(&it.html).filter_map(|path| path.parent());
    if let Some(folder) = folders.into_iter().find(|folder| !folder.as_os_str().is_empty() && !folder.is_dir()) {
        return Err(Problem::new(format!("there is no folder {}", folder.display())).hint("create it for the report"));
    }
    eval.notices().iter().for_each(|text| printer::notice(text));
    (!it.json).then(|| print_row(["RESULT", "CASE", "ASKS", "TIME"]));
    let cases = eval.play(&|case| if it.json { _ = printer::json(&json!(case)) } else { print_case(case) });
    it.junit.iter().try_for_each(|path| write_new(path, junit(&cases).as_bytes()))?;
    it.html.iter().try_for_each(|path| write_new(path, html(&cases).as_bytes()))?;
    let [passed, failed, errors] = Verdict::ALL.map(|verdict| verdict.count(&cases));
    printer::notice(&format!("{passed} passed, {failed} failed, {errors} could not run"));
    Ok(if errors > 0 || failed as f64 / cases.len() as f64 > it.threshold { NEGATIVE_FINDING } else { 0 })
}

fn print_case(case: &Case) {
    print_row([case.result.name(), &case.name, &case.asks.to_string(), &format!("{:.1} s", case.seconds)]);
    case.reasons.iter().for_each(|reason| _ = printer::data(format_args!("          {}", printable(reason))));
}

fn print_row([result, name, asks, time]: [&str; 4]) {
    printer::data(format_args!("{result:6}  {name:48}  {asks:>4}  {time:>7}"));
}
