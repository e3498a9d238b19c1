//! The patterns of suppressions and of `--skip-children`.

use crate::detector::trace::Location;

/// A longer name is cut in a pattern that is written for it.
const WRITTEN_LENGTH: usize = 200;

/// As in the sanitizers: any part of a name, with `*` for any text, and `^` and `$` for the name's ends.
#[derive(Clone)]
pub struct Pattern {
    /// What lies between the stars, of which there is one at each end that is not anchored.
    parts: Vec<String>,
}

impl Pattern {
    /// The text of a pattern for this whole name. There are no escapes, so a star stands for what would be misread.
    pub fn text_for(name: &str) -> String {
        let cut = name.floor_char_boundary(WRITTEN_LENGTH);
        let plain =
            name[..cut].replace(|letter: char| letter != ' ' && (letter.is_control() || letter.is_whitespace()), "*");
        format!("^{}{}$", plain.replace(" #", " *").replace(" &&", " *"), if cut < name.len() { "*" } else { "" })
    }

    pub fn new(text: &str) -> Option<Self> {
        let (start, text) = text.strip_prefix('^').map_or(("*", text), |rest| ("", rest));
        let (text, end) = text.strip_suffix('$').map_or((text, "*"), |rest| (rest, ""));
        let parts = format!("{start}{text}{end}").split('*').map(str::to_owned).collect();
        (!text.is_empty()).then_some(Self { parts })
    }

    pub fn is_everything(&self) -> bool {
        self.parts.iter().all(String::is_empty)
    }

    pub fn matches(&self, name: &str) -> bool {
        let [first, middle @ .., last] = &self.parts[..] else { return self.parts == [name] };
        let between = name.strip_prefix(first).and_then(|rest| rest.strip_suffix(last));
        between.and_then(|rest| middle.iter().try_fold(rest, |rest, part| Some(rest.split_once(part)?.1))).is_some()
    }

    /// A function counts with its parameters and without, and a path whole and by its last part.
    pub fn fits(&self, at: &Location) -> bool {
        let functions = at.function.iter().flat_map(|name| [Some(name.as_str()), name.split('(').next()]);
        functions.flatten().any(|name| self.matches(name))
            || at.module.iter().chain(&at.file).any(|it| self.fits_path(it))
    }

    pub fn fits_path(&self, path: &str) -> bool {
        self.matches(path) || path.rsplit('/').next().is_some_and(|name| self.matches(name))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_work_as_the_sanitizers_do() {
        let matches = |pattern: &str| Pattern::new(pattern).unwrap().matches("llvm::orc::link");
        assert!(["orc", "^llvm", "link$", "^llvm::orc::link$", "ll*orc*k", "*", "^l*k$"].into_iter().all(matches));
        assert!(!["^orc", "orc$", "^llvm$", "orc*llvm", "Orc", "^llvm::orc*orc::link$"].into_iter().any(matches));
    }
}
