//! Puts the tests that a build tool gives a process each back together, by their program.

use std::collections::{HashMap, HashSet};

use super::Error;
use super::harness::{Harness, Inquiry, Listing, Member};
use super::program::Program;

/// The members that become one suite.
pub(super) struct Group {
    /// Its program has no filter, if there are `parts`.
    pub member: Member,
    pub harness: Option<&'static dyn Harness>,
    /// The commands that the tool would run, each with the name or the pattern in its filter.
    parts: Vec<(Program, String)>,
}

/// Members belong together if their commands, folders and environments differ only in the tests that they choose.
pub(super) fn regroup(members: impl IntoIterator<Item = (Member, Option<&'static dyn Harness>)>) -> Vec<Group> {
    let (mut groups, mut places) = (Vec::new(), HashMap::new());
    for (member, harness) in members {
        let Some((whole, filter)) = harness.and_then(|harness| harness.split_filter(&member.program)) else {
            groups.push(Group::of_one(member, harness));
            continue;
        };
        let place = *places.entry(whole.clone()).or_insert_with(|| {
            groups.push(Group::of_one(Member::new(whole.name().to_owned(), whole), harness));
            groups.len() - 1
        });
        groups[place].parts.push((member.program, filter));
    }
    groups
}

impl Group {
    pub fn of_one(member: Member, harness: Option<&'static dyn Harness>) -> Self {
        Self { member, harness, parts: Vec::new() }
    }

    /// The program's tests, less those that the tool would not run. `inquiry` is about the member's program.
    pub fn list(&self, harness: &dyn Harness, inquiry: &Inquiry<'_>) -> Result<Listing, Error> {
        let mut listing = harness.list(inquiry)?;
        let Some(listed) = &mut listing.tests else { return Ok(listing) };
        if self.member.tests.is_none() && self.parts.is_empty() {
            return Ok(listing);
        }
        let known: HashSet<String> = listed.iter().cloned().collect();
        let mut wanted = self.member.tests.clone().unwrap_or_default();
        for (program, filter) in &self.parts {
            match known.get(filter) {
                Some(test) => wanted.push(test.clone()),
                None => wanted.extend(harness.list(&Inquiry { program, ..*inquiry })?.tests.unwrap_or_default()),
            }
        }
        let kept: HashSet<String> = wanted.iter().cloned().collect();
        listing.is_narrowed |= kept != known;
        listed.retain(|test| kept.contains(test));
        // A harness may hide a test until it is asked for by name.
        listed.extend(wanted.into_iter().filter(|test| !known.contains(test)));
        Ok(listing)
    }
}
