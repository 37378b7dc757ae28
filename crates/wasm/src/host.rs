//! What a guest can reach: WASI with the plan's folders, variables and arguments, and no sockets.

use scabbard_core::Problem;
use tokio::io::AsyncRead;
use wasmtime_wasi::cli::AsyncStdinStream;
use wasmtime_wasi::p1::WasiP1Ctx;
use wasmtime_wasi::{FsPerms, WasiCtxBuilder, WasiCtxView, WasiView};
use wasmtime_wasi_http::{WasiHttpCtx, WasiHttpCtxView, WasiHttpView};

use crate::limits::Allowance;
use crate::web::Web;
use crate::{Folder, Plan};

pub(crate) struct Host {
    /// It wraps the context and the table of WASI 0.2, so it serves components too.
    pub wasi: WasiP1Ctx,
    pub allowance: Allowance,
    http: WasiHttpCtx,
    web: Web,
}

impl Host {
    pub(crate) fn new(plan: &Plan, input: impl AsyncRead + Send + Sync + 'static) -> Result<Self, Problem> {
        let mut wasi = WasiCtxBuilder::new();
        wasi.stdin(AsyncStdinStream::new(input)).inherit_stdout().inherit_stderr().args(&plan.arguments);
        wasi.allow_tcp(false).allow_udp(false).allow_ip_name_lookup(false).allow_blocking_current_thread(true);
        for name in &plan.variables {
            if let Some(value) = std::env::var_os(format!("{}{name}", plan.prefix)) {
                wasi.env(name, value.to_string_lossy());
            }
        }
        for Folder { path, name, writable } in &plan.folders {
            let rights = if *writable { FsPerms::ReadWrite } else { FsPerms::ReadOnly };
            wasi.preopened_dir(path, name, rights).map_err(|error| {
                Problem::io("give it", path, error).hint("WebAssembly can be given only folders; name the one above")
            })?;
        }
        let allowance = Allowance { left: plan.limits.memory };
        Ok(Self { wasi: wasi.build_p1(), allowance, http: WasiHttpCtx::new(), web: Web })
    }
}

impl WasiView for Host {
    fn ctx(&mut self) -> WasiCtxView<'_> {
        self.wasi.ctx()
    }
}

impl WasiHttpView for Host {
    fn http(&mut self) -> WasiHttpCtxView<'_> {
        WasiHttpCtxView { hooks: &mut self.web, table: self.wasi.ctx().table, ctx: &mut self.http }
    }
}
