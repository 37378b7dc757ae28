//! `console` and `serve`.

use std::io::IsTerminal;

use scabbard_runtime::Problem;
use scabbard_server::{Address, Server};

use crate::arguments::{Chore, Serve};
use crate::printer;

pub(crate) fn console(port: u16) -> Result<u8, Problem> {
    let ready = |invite: Box<dyn Fn() -> Result<String, Problem> + Send>| {
        let print = move || invite().map_or_else(|problem| printer::problem(&problem), |link| _ = printer::data(link));
        let has_terminal = std::io::stdin().is_terminal();
        let more = if has_terminal { "; Enter prints another, and Ctrl-C ends the console" } else { "" };
        printer::notice(&format!("open this link, which works once{more}"));
        print();
        if has_terminal {
            std::thread::spawn(move || std::io::stdin().lines().map_while(Result::ok).for_each(|_| print()));
        }
    };
    scabbard_server::console(port, printer::notice, ready).map(|()| 0)
}

pub(crate) fn execute(
    Serve { chore, database, listen, url, tls_cert, tls_key, allow_private }: Serve,
) -> Result<u8, Problem> {
    let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
    let server = Server {
        database: database.or(variable("SCABBARD_DATABASE")),
        secret: variable("SCABBARD_SERVER_SECRET"),
        allow_private,
    };
    match chore {
        Some(Chore::Tenant { name }) => show_token(&name, &server.add_tenant(&name)?),
        Some(Chore::Token { name, tenant, role, expires }) => {
            _ = printer::data(server.token(&tenant, &name, &role, &expires)?)
        }
        None => server.serve(&Address { listen, url, tls: tls_cert.zip(tls_key) }, printer::notice, |url, token| {
            token.iter().for_each(|token| show_token("default", token));
            printer::notice("the console and the API are at");
            printer::data(url);
        })?,
    }
    Ok(0)
}

fn show_token(tenant: &str, token: &str) {
    printer::notice(&format!(
        "made the tenant {tenant}; its admin signs in with this token, which lasts a week and is shown only now"
    ));
    printer::data(token);
}
