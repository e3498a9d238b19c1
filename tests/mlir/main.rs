//! The MLIR engine, against MLIR's own and under melior.

#![expect(unsafe_code, reason = "calls JIT code")]
#![expect(clippy::undocumented_unsafe_blocks, reason = "each calls code whose type is in the MLIR beside it")]

#[path = "../support/mod.rs"]
mod support;

mod bytecode;
mod engine;
mod melior;
mod run;

use std::fs;

/// A program in `tests/subjects/mlir`. Comments at its end say how to run it and what it prints.
struct Program {
    path: String,
    text: String,
}

impl Program {
    fn named(name: &str) -> Self {
        let path = support::subject(name);
        Self { text: fs::read_to_string(&path).unwrap(), path }
    }

    fn comment(&self, label: &str) -> Option<&str> {
        self.text.lines().find_map(|line| line.strip_prefix("// ")?.strip_prefix(label)?.strip_prefix(": "))
    }

    fn pipeline(&self) -> String {
        let first = self.comment("FIRST").map(|passes| format!("{passes},")).unwrap_or_default();
        format!("builtin.module({first}{})", LOWER.replace('\n', ""))
    }
}

const LOWER: &str = include_str!("../subjects/mlir/lower.txt");

fn library(name: &str) -> String {
    format!("{}/lib{name}.so", support::llvm_config(support::LLVM, &["--libdir"]))
}
