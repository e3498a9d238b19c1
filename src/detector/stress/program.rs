//! A test program in its command line, and the arguments that follow it.

use super::invocation::Invocation;
use crate::detector::report::file_name;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Program {
    pub command: Invocation,
    /// The index of the word that names the program. The words before it are a wrapper's.
    pub index: usize,
}

/// An option with its value, or a word that is no option.
pub struct Argument<'a> {
    /// The option without its value. It is empty for a word that is no option.
    pub name: &'a str,
    pub value: Option<&'a str>,
    pub words: &'a [String],
}

impl Program {
    /// The program is the first word after any `env NAME=VALUE` or `cmake -E env NAME=VALUE`.
    pub fn new(command: Invocation) -> Self {
        let wrapper = match &command.words[..] {
            [env, ..] if file_name(env) == "env" => 1,
            [cmake, tool, env, ..] if file_name(cmake) == "cmake" && tool == "-E" && env == "env" => 3,
            _ => return Self { command, index: 0 },
        };
        let settings = command.words[wrapper..].iter().take_while(|word| word.contains('=') || *word == "--").count();
        Self { index: (wrapper + settings).min(command.words.len() - 1), command }
    }

    /// The program's file, without its folder.
    pub fn name(&self) -> &str {
        file_name(&self.command.words[self.index])
    }

    /// `with_value` has the options that take the next word as their value.
    pub fn arguments(&self, with_value: &[impl AsRef<str>]) -> Vec<Argument<'_>> {
        let (mut rest, mut arguments) = (&self.command.words[self.index + 1..], Vec::new());
        while let [word, later @ ..] = rest {
            let (name, value, length) = match (word.split_once('='), later.first()) {
                _ if !word.starts_with('-') => ("", Some(word.as_str()), 1),
                (Some((name, value)), _) => (name, Some(value), 1),
                (None, Some(next)) if with_value.iter().any(|it| it.as_ref() == word) => (&**word, Some(&**next), 2),
                (None, _) => (word.as_str(), None, 1),
            };
            arguments.push(Argument { name, value, words: &rest[..length] });
            rest = &rest[length..];
        }
        arguments
    }

    pub fn without(&self, with_value: &[impl AsRef<str>], is_unwanted: impl Fn(&Argument<'_>) -> bool) -> Self {
        let kept = self.arguments(with_value).into_iter().filter(|argument| !is_unwanted(argument));
        let words = self.command.words[..=self.index].iter().chain(kept.flat_map(|argument| argument.words));
        Self { command: Invocation { words: words.cloned().collect(), ..self.command.clone() }, index: self.index }
    }
}

/// For a program whose options all have their values after an `=`.
pub const NO_OPTIONS: &[&str] = &[];

#[test]
fn an_option_goes_with_its_value_and_a_wrapper_stays() {
    let words = ["env", "A=-o", "tests", "-o", "name", "name", "--out=file", "-v", "-o"].map(String::from).into();
    let program = Program::new(Invocation { words, ..Invocation::default() });
    let rest = program.without(&["-o"], |argument| ["-o", "--out"].contains(&argument.name));
    assert_eq!((program.name(), rest.command.words.join(" ").as_str()), ("tests", "env A=-o tests name -v"));
}
