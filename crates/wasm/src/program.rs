//! Reads a module or a component, compiles it, and links it to the host.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use scabbard_core::Problem;
use wasmtime::component::{self, Component};
use wasmtime::{Engine, ExternType, InstancePre, Linker, Module, Store};
use wasmtime_wasi::I32Exit;
use wasmtime_wasi::p2::bindings::CommandPre;

use crate::host::Host;

const MAGIC: [u8; 4] = *b"\0asm";
/// What follows the magic and the version in a component. A module has zeroes there.
const COMPONENT_LAYER: [u8; 2] = [1, 0];
const LARGEST: u64 = 256 << 20;
const ENTRY: &str = "_start";
const MISSING: &str = "it imports something that Scabbard does not provide";

pub(crate) enum Program {
    Module(InstancePre<Host>),
    Component(CommandPre<Host>),
}

/// Why a program cannot start. The detail may quote the file, so it is for the user and not for the model.
pub(crate) struct Unfit {
    pub problem: Problem,
    pub detail: Option<wasmtime::Error>,
}

/// What tells this program from any other. It fails for a file that is plainly none.
pub fn fingerprint(path: &Path) -> Result<String, Problem> {
    let unreadable = |error| Problem::io("read", path, error);
    let status = path.metadata().map_err(unreadable)?;
    if status.len() > LARGEST {
        return Err(Problem::new(format!("{} is over the limit of {} MiB", path.display(), LARGEST >> 20))
            .hint("build it for release, and without debugging information"));
    }
    let other = || {
        Problem::new(format!("{} is not WebAssembly", path.display()))
            .hint("name a binary module or component, such as a build for wasm32-wasip1 or wasm32-wasip2")
    };
    let (mut file, mut start) =
        (status.is_file().then(|| File::open(path)).ok_or_else(other)?.map_err(unreadable)?, [0; 4]);
    file.read_exact(&mut start).ok().filter(|()| start == MAGIC).ok_or_else(other)?;
    Ok(blake3::Hasher::new().update(&start).update_reader(file).map_err(unreadable)?.finalize().to_string())
}

impl Program {
    /// Runs nothing of it.
    pub(crate) fn load(engine: &Engine, path: &Path, fingerprint: &str) -> Result<Self, Unfit> {
        let mut bytes = Vec::new();
        let read = File::open(path).and_then(|file| file.take(LARGEST).read_to_end(&mut bytes));
        read.map_err(|error| Problem::io("read", path, error))?;
        if blake3::hash(&bytes).to_string() != fingerprint {
            return Err(Problem::new("its file changed while it was starting").hint("call it again").into());
        }
        let invalid = because(
            "its file is not valid WebAssembly",
            "build it again, without threads, exceptions or garbage collection",
        );
        let no_command = because(
            "it is a library or a reactor, and not a command",
            "export `_start`, or `wasi:cli/run` of WASI 0.2",
        );
        if bytes.get(6..8) == Some(&COMPONENT_LAYER) {
            let (component, mut linker) =
                (Component::from_binary(engine, &bytes).map_err(invalid)?, component::Linker::new(engine));
            wasmtime_wasi::p2::add_to_linker_async(&mut linker)?;
            wasmtime_wasi_http::p2::add_only_http_to_linker_async(&mut linker)?;
            let missing =
                because(MISSING, "a component may import only `wasi:cli`'s world and `wasi:http`, of WASI 0.2");
            let linked = linker.instantiate_pre(&component).map_err(missing)?;
            return Ok(Self::Component(CommandPre::new(linked).map_err(no_command)?));
        }
        let (module, mut linker) = (Module::from_binary(engine, &bytes).map_err(invalid)?, Linker::new(engine));
        let is_entry =
            |export| matches!(export, ExternType::Func(own) if own.params().len() + own.results().len() == 0);
        if !module.get_export(ENTRY).is_some_and(is_entry) {
            return Err(no_command(wasmtime::format_err!(
                "it has no function `{ENTRY}` without parameters or results"
            )));
        }
        wasmtime_wasi::p1::add_to_linker_async(&mut linker, |host: &mut Host| &mut host.wasi)?;
        let missing = because(MISSING, "a module may import only `wasi_snapshot_preview1`");
        Ok(Self::Module(linker.instantiate_pre(&module).map_err(missing)?))
    }

    /// A guest's own failure is an [`I32Exit`].
    pub(crate) async fn run(&self, store: &mut Store<Host>) -> wasmtime::Result<()> {
        match self {
            Self::Module(module) => {
                let instance = module.instantiate_async(&mut *store).await?;
                instance.get_typed_func::<(), ()>(&mut *store, ENTRY)?.call_async(store, ()).await
            }
            Self::Component(component) => {
                let command = component.instantiate_async(&mut *store).await?;
                command.wasi_cli_run().call_run(store).await?.map_err(|()| I32Exit(1).into())
            }
        }
    }
}

fn because(what: &'static str, hint: &'static str) -> impl Fn(wasmtime::Error) -> Unfit {
    move |detail| Unfit { problem: Problem::new(what).hint(hint), detail: Some(detail) }
}

impl From<Problem> for Unfit {
    fn from(problem: Problem) -> Self {
        Self { problem, detail: None }
    }
}

impl From<wasmtime::Error> for Unfit {
    fn from(error: wasmtime::Error) -> Self {
        because("its runner cannot be set up", "Scabbard's own messages have the cause")(error)
    }
}

impl From<io::Error> for Unfit {
    fn from(error: io::Error) -> Self {
        wasmtime::Error::from(error).into()
    }
}
