//! A modelled debugger and unwinder, and the code memory that they are trusted with.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::describe::frame_rules::{self, record};
use crate::describe::{Description, Function};
use crate::unwinder::Unwinder;
use crate::{elf, image};

const CODE_START: u64 = 0x1000;
const CODE_SIZE: u64 = 0x1000;

/// Something that would mislead or break a real debugger, with the steps that led to it.
#[derive(Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Violation {
    /// What went wrong.
    pub what: String,
    /// Everything that happened up to then, in order.
    pub steps: Vec<String>,
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (number, step) in (1..).zip(&self.steps) {
            writeln!(f, "{number:>3}. {step}")?;
        }
        write!(f, "  => {}", self.what)
    }
}

/// The same as `Display`, so that `unwrap` prints the steps legibly.
impl fmt::Debug for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\n{self}")
    }
}

impl std::error::Error for Violation {}

#[derive(Default)]
struct World {
    /// The images that the debugger was told of, by entry, oldest first.
    known: Vec<(usize, Vec<u8>)>,
    /// The names of the code that is mapped, by address.
    mapped: BTreeMap<u64, String>,
    /// The code that the unwinder has rules for, each with the address of its table.
    rules: Vec<(usize, Range<u64>)>,
    threads: Vec<loom::thread::ThreadId>,
    steps: Vec<String>,
    violation: Option<Violation>,
}

impl World {
    fn step(&mut self, what: fmt::Arguments<'_>) {
        let id = loom::thread::current().id();
        let thread = self.threads.iter().position(|&seen| seen == id).unwrap_or_else(|| {
            self.threads.push(id);
            self.threads.len() - 1
        });
        self.steps.push(format!("thread {} {what}", thread + 1));
    }

    fn fail(&mut self, what: String) {
        self.violation.get_or_insert_with(|| Violation { what, steps: self.steps.clone() });
    }

    fn has_rules_for(&self, address: u64) -> bool {
        self.rules.iter().any(|(_, code)| code.contains(&address))
    }

    /// What the debugger believes is at `address`, oldest entry first.
    fn beliefs(&self, address: u64) -> impl Iterator<Item = String> {
        let covers = move |image: &[u8]| elf::code_ranges(image).any(|range| range.contains(&address));
        self.known.iter().filter(move |(_, image)| covers(image)).map(|(_, image)| name_of(image))
    }
}

/// The name of an image's first function.
fn name_of(image: &[u8]) -> String {
    elf::functions(image).first().map_or("an image".into(), |(name, _)| String::from_utf8_lossy(name).into_owned())
}

/// Follows what a registry announces, and records the first thing that would mislead a real debugger.
///
/// It records instead of panicking, because a panic in a destructor inside loom aborts the whole test binary. Call
/// [`verify`](Self::verify) at the end of the model.
#[derive(Clone, Default)]
pub struct Debugger {
    /// A real mutex, which loom cannot see: the debugger must not order the threads that it watches.
    world: Arc<Mutex<World>>,
    /// Makes loom try every order of the steps that depend on each other only through the debugger or code memory.
    turn: Arc<loom::sync::atomic::AtomicUsize>,
}

impl Debugger {
    /// A debugger that knows of no code. Call this inside `loom::model`.
    pub fn new() -> Self {
        Self::default()
    }

    fn world(&self) -> MutexGuard<'_, World> {
        self.world.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Lets loom switch threads here. Relaxed, so it orders no other memory.
    fn take_turn(&self) -> MutexGuard<'_, World> {
        self.turn.fetch_add(1, std::sync::atomic::Ordering::Relaxed);
        self.world()
    }

    /// Maps memory for a function. Like `mmap`, it reuses the first free address.
    pub fn map_code(&self, name: &str) -> Code {
        let mut world = self.take_turn();
        let mut address = CODE_START;
        while world.mapped.contains_key(&address) {
            address += CODE_SIZE;
        }
        let code = Code { debugger: self.clone(), name: name.to_owned(), address };
        world.mapped.insert(address, name.to_owned());
        world.step(format_args!("maps {name} at {address:#x}"));
        code
    }

    /// Adds a step of your own, such as "takes the lock", to the story that a [`Violation`] tells.
    pub fn note(&self, step: impl fmt::Display) {
        self.world().step(format_args!("{step}"));
    }

    /// Records a violation that your own model found.
    pub fn fail(&self, what: impl fmt::Display) {
        self.world().fail(what.to_string());
    }

    /// The hook was called to register `entry`. A registry calls this itself; a model of another list calls it by hand.
    pub fn registered(&self, entry: usize, image: &[u8]) {
        let mut world = self.take_turn();
        let name = name_of(image);
        world.step(format_args!("calls the hook, and the debugger learns of {name}"));
        if world.known.iter().any(|&(known, _)| known == entry) {
            world.fail(format!("{name} was announced twice"));
        }
        for range in elf::code_ranges(image) {
            let old = world.beliefs(range.start).next();
            if let Some(old) = old {
                world.fail(format!("{name} was registered over {old}, which is still listed"));
            }
        }
        world.known.push((entry, image.to_vec()));
    }

    /// The hook was called to unregister `entry`.
    pub fn unregistered(&self, entry: usize) {
        let mut world = self.take_turn();
        let Some(index) = world.known.iter().position(|&(known, _)| known == entry) else {
            world.step(format_args!("calls the hook to withdraw an entry"));
            return world.fail("an entry that the debugger does not know was withdrawn".to_owned());
        };
        let (_, image) = world.known.remove(index);
        let name = name_of(&image);
        world.step(format_args!("calls the hook, and the debugger forgets {name}"));
    }

    /// The names of the code that the debugger knows of, oldest first.
    pub fn known(&self) -> Vec<String> {
        self.world().known.iter().map(|(_, image)| name_of(image)).collect()
    }

    /// The first violation so far, if there was one.
    pub fn verify(&self) -> Result<(), Violation> {
        self.world().violation.clone().map_or(Ok(()), Err)
    }
}

#[expect(unsafe_code, reason = "the trait's methods are unsafe for a real unwinder's sake")]
impl Unwinder for Debugger {
    unsafe fn register(&self, table: &[u8]) {
        let (mut world, address) = (self.take_turn(), table.as_ptr().addr());
        for code in frame_rules::read(address as u64, table).into_iter().flatten().map(|rules| rules.code) {
            world.step(format_args!("gives the unwinder rules for {:#x}", code.start));
            if world.has_rules_for(code.start) {
                world.fail(format!("the unwinder has two sets of rules for {:#x}", code.start));
            }
            world.rules.push((address, code));
        }
    }

    unsafe fn deregister(&self, table: &[u8]) {
        if std::thread::panicking() {
            return;
        }
        let mut world = self.take_turn();
        for (_, code) in Vec::from_iter(world.rules.extract_if(.., |(owner, _)| *owner == table.as_ptr().addr())) {
            world.step(format_args!("takes back the unwinder's rules for {:#x}", code.start));
        }
    }
}

impl fmt::Debug for Debugger {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Debugger").field("known", &self.known()).finish()
    }
}

/// One function's modelled memory. Dropping it frees the address for the next [`Debugger::map_code`].
#[derive(Debug)]
pub struct Code {
    debugger: Debugger,
    name: String,
    address: u64,
}

impl Code {
    /// Where the code is.
    pub fn range(&self) -> Range<u64> {
        self.address..self.address + CODE_SIZE
    }

    /// An image that describes this code, to register.
    pub fn image(&self) -> Vec<u8> {
        image::for_function(&self.name, self.range())
    }

    /// A description of this code, with frame rules, to register in a model's registry. That is always safe.
    pub fn description(&self) -> Description {
        // Its id, version 1, no augmentation, two factors and a register. The unwinder here needs no instructions.
        let cie = record(&[&[0, 0, 0, 0, 1, 0, 1, 1, 0]]);
        let fde =
            record(&[&(cie.len() as u32 + 4).to_le_bytes(), &self.address.to_le_bytes(), &CODE_SIZE.to_le_bytes()]);
        Description::of_functions(&self.name, [Function::new(&self.name, self.range())])
            .frame_rules(&[cie, fde].concat())
    }

    /// Throws through the code. It is a violation if the unwinder has no rules for it.
    pub fn throw_through(&self) {
        let mut world = self.debugger.take_turn();
        world.step(format_args!("throws through {}", self.name));
        if !world.has_rules_for(self.address) {
            world.fail(format!("the unwinder has no rules for {}", self.name));
        }
    }

    /// Runs the code. It is a violation if the debugger would not give its frame the right name.
    pub fn run(&self) {
        let mut world = self.debugger.take_turn();
        let name = &self.name;
        world.step(format_args!("runs {name}"));
        let belief = world.beliefs(self.address).next();
        match belief {
            Some(belief) if belief == *name => {}
            Some(other) => world.fail(format!("the debugger calls {name} \"{other}\"")),
            None => world.fail(format!("{name} is running and the debugger has no entry for it")),
        }
    }
}

impl Drop for Code {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            let mut world = self.debugger.take_turn();
            world.mapped.remove(&self.address);
            world.step(format_args!("frees {}", self.name));
            if world.has_rules_for(self.address) {
                world.fail(format!("{} was freed while the unwinder had its rules", self.name));
            }
        }
    }
}
