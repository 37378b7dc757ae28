//! A component that tries what it is told. Each tool takes one string, `it`; those that `probe.c` has do the same.

#[path = "../../../examples/wasm/src/mcp.rs"]
mod mcp;
#[path = "../../../examples/wasm/src/web.rs"]
mod web;

use std::fmt::Debug;
use std::hint::black_box;
use std::io::Write;

use serde_json::json;
use wasip2::cli::environment::{get_arguments, get_environment};
use wasip2::filesystem::preopens::get_directories;
use wasip2::filesystem::types::{Descriptor, DescriptorFlags, OpenFlags, PathFlags};
use wasip2::http::types::{Fields, Scheme};
use wasip2::sockets::instance_network::instance_network;
use wasip2::sockets::network::{IpAddressFamily, IpSocketAddress, Ipv4SocketAddress};
use wasip2::sockets::tcp_create_socket::create_tcp_socket;

const TOOLS: [&str; 10] = ["echo", "given", "read", "write", "spin", "grow", "crash", "fetch", "dial", "hoard"];

struct Probe;

wasip2::cli::command::export!(Probe);

impl wasip2::exports::cli::run::Guest for Probe {
    fn run() -> Result<(), ()> {
        let tools = TOOLS.map(|name| json!({"name": name, "inputSchema": {"type": "object"}}));
        mcp::serve("probe", &json!(tools), |tool, arguments| act(tool, arguments["it"].as_str().unwrap_or_default()))
            .map_err(drop)
    }
}

fn act(tool: &str, it: &str) -> Result<String, String> {
    match tool {
        "given" => {
            let variables = get_environment().into_iter().map(|(name, value)| format!("{name}={value}"));
            return Ok(Vec::from_iter(get_arguments().into_iter().skip(1).chain(variables)).join(" "));
        }
        "read" => {
            let (content, _) = open(it, OpenFlags::empty(), DescriptorFlags::READ)?.read(4096, 0).map_err(failed)?;
            return String::from_utf8(content).map_err(failed);
        }
        "write" => drop(open(it, OpenFlags::CREATE, DescriptorFlags::WRITE)?.write(b"written", 0).map_err(failed)?),
        "spin" => while black_box(true) {},
        "grow" => (0..it.parse().map_err(failed)?).for_each(|_| std::mem::forget(black_box(vec![1u8; 1 << 20]))),
        "crash" => std::process::abort(),
        "fetch" => {
            let key = get_environment().into_iter().find(|(name, _)| name == "KEY");
            let headers = Vec::from_iter(key.map(|(_, key)| ("authorization", format!("Bearer {key}"))));
            let (scheme, host) = it.strip_prefix("http://").map_or((Scheme::Https, it), |host| (Scheme::Http, host));
            return web::get(&scheme, host, "/", &headers).map(|(status, body)| format!("{status} {body}"));
        }
        "dial" => dial(it.parse().map_err(failed)?)?,
        "hoard" => {
            let headers = [("filler".to_owned(), vec![b'x'; 100_000])];
            (0..it.parse().map_err(failed)?).for_each(|_| std::mem::forget(Fields::from_list(&headers)));
        }
        _ => return Ok(it.into()),
    }
    Ok("done".into())
}

/// Goes by the longest name of a folder that fits, as a C library does.
fn open(path: &str, how: OpenFlags, rights: DescriptorFlags) -> Result<Descriptor, String> {
    let fitting = get_directories().into_iter().filter_map(|(folder, name)| {
        let rest = path.strip_prefix(&format!("{name}/")).or((name == ".").then_some(path))?;
        Some((folder, rest))
    });
    let (folder, rest) = fitting.min_by_key(|(_, rest)| rest.len()).ok_or_else(|| failed("no folder fits"))?;
    folder.open_at(PathFlags::SYMLINK_FOLLOW, rest, how, rights).map_err(failed)
}

fn dial(port: u16) -> Result<(), String> {
    let socket = create_tcp_socket(IpAddressFamily::Ipv4).map_err(failed)?;
    let address = IpSocketAddress::Ipv4(Ipv4SocketAddress { port, address: (127, 0, 0, 1) });
    socket.start_connect(&instance_network(), address).map_err(failed)?;
    socket.subscribe().block();
    let (_input, mut output) = socket.finish_connect().map_err(failed)?;
    output.write_all(b"GET / HTTP/1.0\r\n\r\n").map_err(failed)
}

fn failed(error: impl Debug) -> String {
    format!("failed: {error:?}")
}
