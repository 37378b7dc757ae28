//! Signs and verifies skills, manifests and artifacts.
