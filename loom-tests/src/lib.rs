//! loom models of debugger registration.
