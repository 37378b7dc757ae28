//! The requests of HTTP clients, and the files that they save.

use serde::Deserialize;

use crate::arguments::Arguments;
use crate::hole;
use crate::limit::Result;
use crate::reader::Reader;
use crate::simple::{Call, base_name};
use crate::words::Words;
use crate::world::Field;
use crate::{Command, Request};

const METHODS: [&str; 7] = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"];

#[derive(Deserialize, Default)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Client {
    names: Words,
    url: Words,
    method: Words,
    body: Words,
    upload: Words,
    head: Words,
    query: Words,
    output: Words,
    folder: Words,
    saves: Words,
    always_saves: bool,
    items: bool,
}

impl Reader<'_> {
    pub(crate) fn requests(&mut self, arguments: &Arguments, call: Call, command: &mut Command) -> Result<()> {
        let Some(client) = self.facts.clients.iter().find(|it| it.names.has(call.name)) else { return Ok(()) };
        let mut urls: Vec<_> = arguments.texts().chain(arguments.values(&client.url)).collect();
        let mut method = arguments.values(&client.method).last();
        let uploads = arguments.has_any(&client.upload);
        let mut has_body = uploads || (arguments.has_any(&client.body) && !arguments.has_any(&client.query));
        if client.items {
            let is_method = |word: &&str| METHODS.iter().any(|method| method.eq_ignore_ascii_case(word));
            method = urls.first().copied().filter(is_method);
            urls.drain(..usize::from(method.is_some()));
            has_body |= call.input.is_some() || urls.iter().skip(1).any(|item| is_data(item));
            urls.truncate(1);
        }
        let method = method.unwrap_or(match has_body {
            true if uploads => "PUT",
            true => "POST",
            false if arguments.has_any(&client.head) => "HEAD",
            false => "GET",
        });
        for url in urls.iter().filter(|url| hole::is_known(url) && !url.is_empty()) {
            let scheme = if call.name.ends_with('s') { "https" } else { "http" };
            let host = if client.items && url.starts_with(':') { "localhost" } else { "" };
            let url = if url.contains("://") { (*url).to_owned() } else { format!("{scheme}://{host}{url}") };
            command.requests.push(Request { method: self.show(method)?.to_uppercase(), url, has_body });
        }
        let mut files: Vec<_> = arguments.values(&client.output).collect();
        if arguments.has_any(&client.saves) || (client.always_saves && files.is_empty()) {
            files.extend(urls.iter().filter_map(|url| url.split(['?', '#']).next()).map(base_name));
        }
        let world = self.enter(arguments.values(&client.folder).last().unwrap_or("."), call.world)?;
        for file in files.into_iter().filter(|file| *file != "-").map(Field::plain) {
            let paths = self.paths(&file, &world)?;
            self.note_writes(&paths, &file, command)?;
            self.downloads.extend(paths.into_iter().filter(|path| !self.facts.paths.sinks.covers(path)));
        }
        Ok(())
    }
}

/// `name=value`, `name:=json` and `name@file` go into the body; `name==value` and `Name:value` do not.
fn is_data(item: &str) -> bool {
    let rest = item.trim_start_matches(|c| !"=:@".contains(c));
    rest.starts_with(":=") || (rest.starts_with(['=', '@']) && !rest.starts_with("=="))
}
