//! What MLIR and LLVM programs share: the options for compiling them, and the results of their entry points.

use crate::jit::inkwell::types::BasicTypeEnum;
use crate::jit::inkwell::values::FunctionValue;
use crate::jit::{Builder, Jit, OptLevel};
use clap::ValueEnum;

use super::options::Options;
use crate::detector::arch;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum ResultType {
    F32,
    I32,
    I64,
    Void,
}

impl ResultType {
    pub fn named(name: &str) -> Option<Self> {
        Self::from_str(name, false).ok()
    }

    /// `None` if the function returns some other type.
    pub fn of(function: FunctionValue<'_>) -> Option<Self> {
        match function.get_type().get_return_type() {
            None => Some(Self::Void),
            Some(BasicTypeEnum::IntType(kind)) if kind.get_bit_width() == 32 => Some(Self::I32),
            Some(BasicTypeEnum::IntType(kind)) if kind.get_bit_width() == 64 => Some(Self::I64),
            Some(BasicTypeEnum::FloatType(kind)) if kind == kind.get_context().f32_type() => Some(Self::F32),
            Some(_) => None,
        }
    }
}

impl Options {
    /// `level` is one of those given, if any was.
    pub(super) fn builder(&self, level: Option<&u8>) -> Builder {
        let levels = [OptLevel::O0, OptLevel::O1, OptLevel::O2, OptLevel::O3];
        Jit::builder()
            .opt_level(levels[usize::from(*level.unwrap_or(&0))])
            .cpu(self.cpu.as_deref().unwrap_or("native"))
            .features(self.features.join(","))
            .perf_map(self.perf_map)
    }

    pub(super) fn foreign_architecture(&self) -> Option<&str> {
        self.architecture.as_deref().filter(|name| !arch::LLVM_NAMES.contains(name))
    }
}

/// As LLVM prints a float: C's `%e`, with its own words for the special values.
pub fn scientific(value: f32) -> String {
    let text = format!("{:.6e}", f64::from(value));
    match text.split_once('e').and_then(|(digits, exponent)| Some((digits, exponent.parse::<i32>().ok()?))) {
        Some((digits, exponent)) => format!("{digits}e{exponent:+03}"),
        None if value.is_nan() => "nan".to_owned(),
        None => text.to_uppercase(),
    }
}
