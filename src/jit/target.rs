//! What to generate code for, and the TargetMachines that do it.

#![expect(unsafe_code, reason = "calls into LLVM")]

use std::ffi::{CStr, CString};
use std::sync::{LazyLock, OnceLock};

use inkwell::OptimizationLevel;
use inkwell::targets::{self, CodeModel, RelocMode, TargetMachine, TargetTriple};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::error::Error;
use super::{exit, llvm};
use crate::arch::{GENERIC_CPU, NAME, TRIPLE};

/// How many idle machines are kept. Making one takes longer than compiling a small module.
const IDLE_MACHINES: usize = 32;

/// How hard to optimise, in the IR passes and in code generation alike.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum OptLevel {
    /// Not at all. This compiles fastest and debugs best.
    O0,
    /// As `clang -O1`.
    O1,
    /// As `clang -O2`.
    #[default]
    O2,
    /// As `clang -O3`.
    O3,
}

impl OptLevel {
    /// By number.
    #[allow(dead_code, reason = "only the command and the C interface need it")]
    pub(crate) const ALL: [Self; 4] = [Self::O0, Self::O1, Self::O2, Self::O3];
}

/// It keeps serde out of the public interface.
#[derive(Serialize, Deserialize)]
#[serde(remote = "OptLevel")]
enum Level {
    O0,
    O1,
    O2,
    O3,
}

/// What code is generated for, and how hard LLVM tries.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Target {
    pub cpu: String,
    pub features: String,
    /// For the IR passes, and for code generation.
    #[serde(with = "Level")]
    pub level: OptLevel,
    #[serde(with = "Level")]
    pub codegen: OptLevel,
    pub pic: bool,
}

impl Target {
    /// Without `cpu`, the host's CPU and its features are used. `extra` comes on top.
    pub fn new(cpu: Option<&str>, extra: &str, level: OptLevel, pic: bool) -> Result<Self, Error> {
        static HOST: LazyLock<(String, String)> = LazyLock::new(|| {
            (TargetMachine::get_host_cpu_name().to_string(), TargetMachine::get_host_cpu_features().to_string())
        });
        let cpu = cpu.filter(|&cpu| cpu != "native");
        let signed = |name: &str| if name.starts_with(['+', '-']) { name.to_owned() } else { format!("+{name}") };
        let extra: Vec<String> = extra.split(',').map(str::trim).filter(|name| !name.is_empty()).map(signed).collect();
        if cpu.is_some() || !extra.is_empty() {
            check_names(cpu, &extra)?;
        }
        let host_features = cpu.is_none().then(|| HOST.1.clone());
        let features = host_features.into_iter().chain(extra).collect::<Vec<_>>().join(",");
        Ok(Self { cpu: cpu.unwrap_or(&HOST.0).to_owned(), features, level, codegen: level, pic })
    }

    /// A generic target, for queries whose answer no option changes.
    fn generic() -> Self {
        let (cpu, level) = (GENERIC_CPU.to_owned(), OptLevel::O0);
        Self { cpu, features: String::new(), level, codegen: level, pic: true }
    }
}

/// The data layout, which no option changes.
pub(super) fn layout() -> Result<&'static CStr, Error> {
    static LAYOUT: OnceLock<CString> = OnceLock::new();
    if let Some(layout) = LAYOUT.get() {
        return Ok(layout);
    }
    let machine = Machine::take(&Target::generic())?;
    let layout = machine.llvm.get_target_data().get_data_layout().as_str().to_owned();
    machine.give_back();
    Ok(LAYOUT.get_or_init(|| layout))
}

/// LLVM would only print a warning, and fail later or generate the wrong code.
fn check_names(cpu: Option<&str>, features: &[String]) -> Result<(), Error> {
    let machine = Machine::take(&Target::generic())?;
    let raw = machine.llvm.as_mut_ptr();
    // SAFETY: the machine is alive, and each name is a C string.
    let bad_cpu = cpu.filter(|cpu| !unsafe { llvm::jitsan_knows_cpu(raw, llvm::c_name(cpu).as_ptr()) });
    // SAFETY: the machine is alive, and the name is a C string.
    let is_known = |name: &str| unsafe { llvm::jitsan_knows_feature(raw, llvm::c_name(name).as_ptr()) };
    let bad_feature = features.iter().map(|feature| &feature[1..]).find(|name| !is_known(name));
    machine.give_back();
    let message = match (bad_cpu, bad_feature) {
        (Some(cpu), _) => format!("LLVM knows no {NAME} CPU called `{cpu}`"),
        (_, Some(feature)) => format!("LLVM knows no {NAME} feature called `{feature}`"),
        (None, None) => return Ok(()),
    };
    Err(Error::Target { message })
}

/// A TargetMachine, which only one thread may use at a time.
pub(super) struct Machine {
    target: Target,
    pub llvm: TargetMachine,
}

// SAFETY: a TargetMachine has no tie to the thread that made it.
unsafe impl Send for Machine {}

static IDLE: Mutex<Vec<Machine>> = Mutex::new(Vec::new());

impl Machine {
    pub fn take(target: &Target) -> Result<Self, Error> {
        let mut idle = IDLE.lock();
        if let Some(index) = idle.iter().rposition(|machine| machine.target == *target) {
            return Ok(idle.remove(index));
        }
        drop(idle);
        exit::held_off(|| Self::new(target))
    }

    fn new(target: &Target) -> Result<Self, Error> {
        llvm::initialize();
        let level = match target.codegen {
            OptLevel::O0 => OptimizationLevel::None,
            OptLevel::O1 => OptimizationLevel::Less,
            OptLevel::O2 => OptimizationLevel::Default,
            OptLevel::O3 => OptimizationLevel::Aggressive,
        };
        // Code that is not position-independent needs 64-bit addresses, since it may be loaded anywhere.
        let (relocation, model) =
            if target.pic { (RelocMode::PIC, CodeModel::Small) } else { (RelocMode::Static, CodeModel::Large) };
        let triple = TargetTriple::create(TRIPLE);
        let machine = targets::Target::from_triple(&triple)
            .ok()
            .and_then(|it| it.create_target_machine(&triple, &target.cpu, &target.features, level, relocation, model))
            .ok_or_else(|| Error::Target { message: format!("this LLVM cannot generate code for {TRIPLE}") })?;
        // Native thread-local storage needs the dynamic linker's help.
        // SAFETY: the machine is alive.
        unsafe { llvm::jitsan_emulate_tls(machine.as_mut_ptr()) };
        Ok(Self { target: target.clone(), llvm: machine })
    }

    pub fn give_back(self) {
        let mut idle = IDLE.lock();
        idle.push(self);
        if idle.len() > IDLE_MACHINES {
            idle.remove(0);
        }
    }
}
