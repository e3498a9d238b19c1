//! What perf makes of a map once it is whole: the names that it gets from it, and the lines that it gets none from.

use std::ops::Range;
use std::rc::Rc;

use rangemap::RangeMap;

use crate::detector::check::faults::{Consumer, DescriptionFault, Fault, PerfFault};
use crate::detector::check::samples::{Neighbour, Samples};
use crate::detector::trace::{Address, Claim, Found, PerfLine, Placements, Stray, Untruth};

/// perf drops a line whose name is shorter.
const SHORTEST_NAME: usize = 3;

#[derive(Default)]
pub struct Names {
    by_code: RangeMap<Address, Rc<str>>,
    /// The lines that name no code, or only one byte.
    useless: Vec<PerfLine>,
    unparsed: Option<(u64, String)>,
    pub placements: Placements,
}

impl Names {
    pub fn add(&mut self, line: &PerfLine) {
        let code = line.start.span(line.size);
        if code.is_empty() || line.name.len() < SHORTEST_NAME {
            self.useless.push(line.clone());
        } else {
            self.by_code.insert(code, line.name.as_str().into());
        }
    }

    pub fn add_unparsed(&mut self, count: u64, example: &str) {
        let (total, _) = self.unparsed.get_or_insert_with(|| (0, example.to_owned()));
        *total = total.saturating_add(count);
    }

    /// What the map calls the code at `at`, whether or not perf asks it.
    pub fn of(&self, at: Address) -> Option<&str> {
        self.by_code.get(&at).map(|name| &**name)
    }

    pub fn is_shown_by_perf(&self, at: Address) -> bool {
        self.of(at).is_some() && !self.placements.files.iter().any(|(code, _)| code.contains(&at))
    }

    pub fn neighbour(&self, at: Address) -> Option<Neighbour> {
        let (below, above) = (Address::NULL..at, at..Address(u64::MAX));
        let around =
            self.by_code.overlapping(&below).next_back().into_iter().chain(self.by_code.overlapping(&above).next());
        Neighbour::nearest(at, around.map(|(code, name)| Neighbour { name: name.to_string(), code: code.clone() }))
    }

    /// `samples` are those of the map's process that it does not name.
    pub fn faults(&self, samples: &Samples) -> Vec<Fault> {
        // A label or an alias takes nothing away from the line that covers it.
        let useless = self.useless.iter().filter(|line| self.of(line.start).is_none());
        let (short, empty): (Vec<_>, Vec<_>) = useless.partition(|line| line.name.len() < SHORTEST_NAME);
        let summary = |lines: &[&PerfLine]| Some((lines.len() as u64, lines.first()?.name.clone()));
        let faults = [
            self.unparsed.clone().map(|(count, example)| PerfFault::Unparsed { count, example }),
            summary(&short).map(|(count, example)| PerfFault::ShortName { count, example }),
            summary(&empty).map(|(count, example)| PerfFault::Empty { count, example }),
            self.in_file(),
        ];
        let misplaced = self.placements.strays.iter().filter_map(|stray| self.misplaced(stray, samples));
        faults.into_iter().flatten().map(Fault::Perf).chain(misplaced).collect()
    }

    fn in_file(&self) -> Option<PerfFault> {
        let lines_in = |code: &Range<Address>| Vec::from_iter(self.by_code.overlapping(code).map(|(_, name)| name));
        let files = self
            .placements
            .files
            .iter()
            .flat_map(|(code, file)| lines_in(code).into_iter().map(move |name| (name, file)));
        let (example, file) = files.clone().next()?;
        Some(PerfFault::InFile { count: files.count() as u64, example: example.to_string(), file: file.clone() })
    }

    /// A line for data harms nobody, and code may have come and gone between two looks at the mappings.
    fn misplaced(&self, stray: &Stray, samples: &Samples) -> Option<Fault> {
        let (code, name) = self.by_code.get_key_value(&stray.at)?;
        let has_run_unnamed =
            |start: Address| samples.unnamed.range(start.span(code.end.0 - code.start.0)).next().is_some();
        let is_all_astray = self.placements.in_code == 0;
        let is_misplaced = match stray.found {
            Found::Impossible => true,
            Found::Unmapped => stray.meant.is_some() || samples.has_notable_gaps(),
            Found::Data | Found::Blank => {
                stray.meant.is_some_and(has_run_unnamed) || (is_all_astray && samples.has_notable_gaps())
            }
        };
        let (name, untruth) =
            (format!("the map's line for {name}"), Untruth::Misplaced { claim: Claim::Symbols, stray: *stray });
        is_misplaced.then_some(Fault::Description(DescriptionFault::Untrue { consumer: Consumer::Perf, name, untruth }))
    }
}
