//! The port of localhost on which a gateway serves HTTP.

use std::net::{Ipv4Addr, TcpListener};

use scabbard_core::Problem;

pub(crate) fn listen(port: u16, token: &str, announce: fn(&str)) -> Result<TcpListener, Problem> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).map_err(|error| cannot_listen(port, &error))?;
    announce(&format!("http://{}/mcp/{token}", listener.local_addr().map_err(|error| cannot_listen(port, &error))?));
    Ok(listener)
}

pub(super) fn cannot_listen(port: u16, error: &std::io::Error) -> Problem {
    Problem::new(format!("cannot listen on port {port}: {error}")).hint("choose another, or 0 for any")
}
