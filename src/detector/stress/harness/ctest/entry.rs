//! One test of `ctest --show-only=json-v1`, and the command that its properties come to.

use std::collections::{BTreeMap, HashMap};

use serde::Deserialize;
use serde_json::Value;

use crate::detector::stress::Error;
use crate::detector::stress::invocation::Invocation;
use crate::detector::stress::order::prerequisites_first;
use crate::detector::stress::program::Program;

#[derive(Deserialize)]
pub struct Entry {
    pub name: String,
    /// It is missing if ctest has not found the program.
    #[serde(default)]
    command: Vec<String>,
    #[serde(default)]
    properties: Vec<Property>,
}

#[derive(Deserialize)]
struct Property {
    name: String,
    value: Value,
}

impl Entry {
    fn property(&self, name: &str) -> Option<&Value> {
        self.properties.iter().find(|property| property.name == name).map(|property| &property.value)
    }

    pub fn has(&self, property: &str) -> bool {
        self.property(property).is_some_and(|value| *value != false)
    }

    fn list(&self, property: &str) -> impl Iterator<Item = &str> {
        self.property(property).and_then(Value::as_array).into_iter().flatten().filter_map(Value::as_str)
    }

    /// `start` has the folder and the variables that the properties then change.
    pub fn program(&self, start: &Invocation) -> Result<Program, Error> {
        if self.command.is_empty() {
            return Err(Error::Command(format!(
                "ctest does not find the program of {}; it may not be built",
                self.name
            )));
        }
        let mut plain = start.clone();
        plain.folder = start.folder.join(self.property("WORKING_DIRECTORY").and_then(Value::as_str).unwrap_or(""));
        for (name, value) in self.list("ENVIRONMENT").filter_map(|setting| setting.split_once('=')) {
            plain = plain.setting(name, value);
        }

        let mut changed = BTreeMap::new();
        for change in self.list("ENVIRONMENT_MODIFICATION") {
            let refuse =
                || Error::Command(format!("the ENVIRONMENT_MODIFICATION of {} is unknown: {change}", self.name));
            let (name, change) = change.split_once('=').ok_or_else(refuse)?;
            let (operation, value) = change.split_once(':').ok_or_else(refuse)?;
            let before = changed.remove(name).unwrap_or_else(|| plain.variable(name));
            let after = match operation {
                "reset" => continue,
                "unset" => None,
                _ => Some(modified(&before.unwrap_or_default(), operation, value).ok_or_else(refuse)?),
            };
            changed.insert(name, after);
        }

        let mut wrapper = Vec::new();
        for (name, value) in changed {
            match value {
                Some(value) => plain = plain.setting(name, value),
                None => wrapper.extend(["env", "-u", name]),
            }
        }
        let Program { mut command, index } = Program::new(plain.with(&self.command));
        command.words.splice(..0, wrapper.iter().map(|&word| word.to_owned()));
        Ok(Program { command, index: index + wrapper.len() })
    }
}

/// ctest lists tests as they were declared, and runs each after those that it `DEPENDS` on.
pub fn in_order(entries: Vec<Entry>) -> Vec<Entry> {
    let places: HashMap<&str, usize> = entries.iter().map(|entry| entry.name.as_str()).zip(0..).collect();
    let prerequisites =
        |place: usize| entries[place].list("DEPENDS").filter_map(|it| places.get(it).copied()).collect();
    let order = prerequisites_first((0..entries.len()).collect(), prerequisites);
    let mut entries: Vec<_> = entries.into_iter().map(Some).collect();
    order.into_iter().filter_map(|place| entries[place].take()).collect()
}

fn modified(before: &str, operation: &str, value: &str) -> Option<String> {
    let (kind, side) = operation.rsplit_once('_').unwrap_or((operation, ""));
    let separator = match kind {
        "set" => return Some(value.to_owned()),
        "path_list" if !before.is_empty() => ":",
        "cmake_list" if !before.is_empty() => ";",
        "string" | "path_list" | "cmake_list" => "",
        _ => return None,
    };
    match side {
        "append" => Some([before, value].join(separator)),
        "prepend" => Some([value, before].join(separator)),
        _ => None,
    }
}
