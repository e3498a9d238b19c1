//! GoogleTest, whose singleton leads to the running test.
//!
//! The offsets on the way differ between versions, so each is found by what must be true of it.

use std::ops::Range;
use std::sync::Arc;

use memchr::memmem;

use super::interface::{Harness, NAME_LIMIT};
use crate::detector::arch::Registers;
use crate::detector::symbolize::Binary;
use crate::detector::target::{Cached, Memory, Target, words};
use crate::detector::trace::Address;
use crate::detector::watch::loader::LoadedModule;
use crate::detector::watch::ptrace::ThreadId;

const INSTANCE: &str = "_ZZN7testing8UnitTest11GetInstanceEvE8instance";

/// Text that only the library has, and that stripping leaves.
const SIGN: &[u8] = b"SetUpTestSuite or TearDownTestSuite";

/// Neither `UnitTest` nor `UnitTestImpl` is larger than this.
const UNIT_TEST_SIZE: u64 = 128;
const IMPLEMENTATION_SIZE: u64 = 1024;

/// In a stripped file, this much of `.bss` is searched for the singleton, at this many events at most.
const SEARCH_LIMIT: u64 = 4 << 20;
const SEARCHES: u32 = 16;

/// The addresses among which the `UnitTest` is, as the file counts them.
pub struct GoogleTestSymbols(Range<u64>);

impl GoogleTestSymbols {
    pub fn of(binary: &Binary) -> Option<Self> {
        if let Some(instance) = binary.address_of(INSTANCE) {
            return Some(Self(instance..instance.saturating_add(UNIT_TEST_SIZE)));
        }
        let is_users_program = binary.is_program() && !binary.is_systems();
        let may_have_it = (is_users_program || binary.module.name().contains("gtest")) && !binary.has_local_symbols();
        let data = binary.zeroed_data();
        (may_have_it && memmem::find(binary.constants(), SIGN).is_some())
            .then(|| Self(data.start.max(data.end.saturating_sub(SEARCH_LIMIT))..data.end))
    }
}

#[derive(Clone, Default)]
pub struct GoogleTest {
    singleton: Option<Range<Address>>,
    searches: u32,
    implementation: Option<Address>,
    /// The place of `current_test_suite_`, which `current_test_info_` follows.
    current: Option<Address>,
}

impl GoogleTest {
    pub fn loaded(&mut self, module: &LoadedModule, symbols: Option<&GoogleTestSymbols>) {
        if let Some(GoogleTestSymbols(addresses)) = symbols.filter(|_| module.is_executable || self.singleton.is_none())
        {
            self.singleton = Some(module.at(addresses.start)..module.at(addresses.end));
        }
    }

    /// `UnitTest` points at its `UnitTestImpl`, whose first member points back.
    fn implementation(&mut self, memory: &dyn Memory) -> Option<Address> {
        if self.implementation.is_none() && self.searches < SEARCHES {
            let Range { start, end } = self.singleton.clone()?;
            self.searches += u32::from(end.0.wrapping_sub(start.0) > UNIT_TEST_SIZE);
            self.implementation = (start.0.next_multiple_of(8)..end.0).step_by(8).find_map(|member| {
                let candidate = memory.pointer(Address(member)).filter(|&it| it != Address::NULL)?;
                let parent = memory.pointer(candidate.offset(8))?;
                // A vtable and a mutex come before the member, which tells it from the head of a linked list.
                let is_it = (32..UNIT_TEST_SIZE).contains(&member.wrapping_sub(parent.0)) && parent >= start;
                (is_it && !(start..end).contains(&candidate)).then_some(candidate)
            });
        }
        self.implementation
    }
}

impl Harness for GoogleTest {
    fn running(&mut self, _: ThreadId, _: &Registers, target: &dyn Target) -> Option<Arc<str>> {
        let memory = &Cached::new(target);
        if self.current.is_none() {
            let implementation = self.implementation(memory)?;
            let mut members = (0..IMPLEMENTATION_SIZE).step_by(8).map(|offset| implementation.offset(offset));
            self.current = members.find(|&member| test_at(memory, member).is_some());
        }
        test_at(memory, self.current?).map(Arc::from)
    }
}

/// The test's name, if `at` holds a `TestSuite` and a `TestInfo` that begin with the same suite's name.
fn test_at(memory: &dyn Memory, at: Address) -> Option<String> {
    let [suite, test] = words(memory, at)?.map(Address);
    [StringLayout::Libstdcxx, StringLayout::Libcxx].into_iter().find_map(|layout| {
        let suite_name = layout.read(memory, test)?;
        // A suite has a vtable, and a test has none.
        if layout.read(memory, suite.offset(8))? != suite_name {
            return None;
        }
        Some(format!("{suite_name}.{}", layout.read(memory, test.offset(layout as u64))?))
    })
}

/// The two forms of `std::string`, each with its size.
#[derive(Clone, Copy)]
enum StringLayout {
    Libstdcxx = 32,
    Libcxx = 24,
}

impl StringLayout {
    fn read(self, memory: &dyn Memory, at: Address) -> Option<String> {
        let (start, length) = match (self, words(memory, at)?) {
            (Self::Libstdcxx, [start, length, _]) => (Address(start), length),
            (Self::Libcxx, [capacity, length, start]) if capacity & 1 == 1 => (Address(start), length),
            (Self::Libcxx, [short, ..]) => (at.offset(1), (short & 0xff) >> 1),
        };
        let bytes = memory.bytes(start, Some(length).filter(|length| (1..NAME_LIMIT).contains(length))? + 1)?;
        let text = std::ffi::CStr::from_bytes_with_nul(&bytes).ok()?;
        Some(text.to_string_lossy().into_owned())
    }
}
