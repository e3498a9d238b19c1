//! What pytest and unittest share: the files through which our modules are told what to do, and say what happens.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::{fs, io};

use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::detector::stress::Error;
use crate::detector::stress::harness::{Driver, Launcher, Listing, Order, Prepare, Reader, Request, json_events};
use crate::detector::stress::invocation::Invocation;
use crate::detector::stress::order::{AnyOrder, OrderConstraints};
use crate::detector::stress::progress::{Line, Progress};

const MODULES: [(&str, &str); 3] = [
    ("jitsan_files.py", include_str!("jitsan_files.py")),
    ("jitsan_pytest.py", include_str!("jitsan_pytest.py")),
    ("jitsan_unittest.py", include_str!("jitsan_unittest.py")),
];

/// pytest's status when it has collected nothing.
const NO_TESTS: i32 = 5;

/// Puts our modules in a run's folder, where the command can then import them.
pub(super) fn with_modules(command: Invocation, folder: &Path) -> io::Result<Invocation> {
    MODULES.iter().try_for_each(|(name, text)| fs::write(folder.join(name), text))?;
    Ok(command.extending("PYTHONPATH", &folder.to_string_lossy()))
}

/// `Found` in jitsan_files.py says what the fields mean.
#[derive(Deserialize)]
struct Found {
    id: String,
    family: String,
    argument: Option<String>,
    family_argument: Option<String>,
    file: Option<PathBuf>,
    #[serde(flatten)]
    placement: OrderConstraints,
}

/// What a module writes when it is given no order.
#[derive(Deserialize)]
struct Collected<Details> {
    tests: Vec<Found>,
    details: Details,
}

/// A suite's tests in their usual order. Each one's `id` is the name that jitsan knows it by.
pub(super) struct Collection(Vec<Found>);

impl Collection {
    /// Lists the tests twice. One whose id differs between processes is named by its place in its family.
    pub fn new<Details: DeserializeOwned>(
        launcher: &dyn Launcher,
        prepare: Prepare<'_>,
    ) -> Result<(Self, Details), Error> {
        let collect = || {
            let outcome = launcher.launch(prepare)?;
            outcome.require_status(&[0, NO_TESTS])?;
            let collected = outcome.file("collected.json").and_then(|text| serde_json::from_str(&text).ok());
            let said = outcome.tail(0..u64::MAX);
            collected.ok_or(Error::Command(format!("no test ran: Python did not load jitsan's module:\n{said}")))
        };
        let (Collected { mut tests, details }, again): (_, Collected<Details>) = (collect()?, collect()?);
        let recurring: HashSet<String> = again.tests.into_iter().map(|test| test.id).collect();
        let mut counts = HashMap::<String, usize>::new();
        // Without address randomisation, two listings can agree on an address that a run does not have.
        for test in tests.iter_mut().filter(|test| !recurring.contains(&test.id) || test.id.contains(" at 0x")) {
            let place = counts.entry(test.family.clone()).and_modify(|count| *count += 1).or_default();
            (test.id, test.argument) = (format!("{}[#{place}]", test.family), test.family_argument.take());
        }
        Ok((Self(tests), details))
    }

    pub fn write_plan(&self, run: &Request<'_>, folder: &Path) -> io::Result<()> {
        let listed = Vec::from_iter(self.0.iter().map(|test| (&test.id, &test.family)));
        fs::write(folder.join("plan.json"), serde_json::to_vec(&(&run.tests, listed))?)
    }

    /// The words with which the harness's own command runs the tests, if it has some for each.
    pub fn arguments(&self, run: &Request<'_>) -> Option<Vec<&String>> {
        let by_name: HashMap<_, _> = self.0.iter().map(|test| (&test.id, test.argument.as_ref())).collect();
        let mut arguments: Vec<_> = run.tests.iter().map(|test| *by_name.get(test)?).collect::<Option<_>>()?;
        let mut seen = HashSet::new();
        arguments.retain(|&argument| seen.insert(argument));
        Some(arguments)
    }

    pub fn into_listing<D: Driver + 'static>(self, name: &'static str, driver: impl FnOnce(Self) -> D) -> Listing {
        let files = Vec::from_iter(BTreeSet::from_iter(self.0.iter().filter_map(|test| test.file.clone())));
        let mut tests = Vec::from_iter(self.0.iter().map(|test| test.id.clone()));
        let order = AnyOrder::new(self.0.iter().map(|test| (test.id.clone(), test.placement.clone())));
        tests.sort();
        let mut listing = Listing::new(driver(self), Some(tests), Order::Any(order));
        // The plain command imports fewer files, and the suite may reorder its tests.
        listing.abilities.plain_may_differ = true;
        Listing { name: Some(name), files, ..listing }
    }
}

/// The modules' events have a file to themselves, so no test can garble them.
pub(super) struct Events;

impl Reader for Events {
    fn file(&self) -> &'static str {
        "events"
    }

    fn read_line(&mut self, line: &Line<'_>, progress: &mut Progress) {
        #[derive(Deserialize)]
        struct FailedFixture {
            fixture: String,
        }
        match serde_json::from_slice(line.text) {
            Ok(FailedFixture { fixture }) => progress.other_failures.push(format!("{fixture} failed")),
            Err(_) => json_events::read_line(line, progress),
        }
    }
}
