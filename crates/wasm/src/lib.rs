//! Runs a WebAssembly tool server.
