//! The faults of descriptions that are untrue or absent, and the words that explain them.

use std::ops::Range;

use super::wording::{Explanation, say};
use crate::detector::check::rule::{Rule, Severity};
use crate::detector::trace::{Address, CallSite, Claim, Found, Mistake, Stray, Untruth};

const THROW_FAILS: &str =
    "the search for a handler ends at that frame, so C++ calls std::terminate, and a Rust panic aborts";
const FIX_RULES: &str =
    "emit a rule for each push, each saved register and each change to the stack pointer, ahead of the call";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Consumer {
    Debuggers,
    Unwinder,
    Perf,
}

/// A piece of code that ran without a name.
#[derive(Clone, Debug)]
pub struct Gap {
    /// From its lowest sample to its highest.
    pub code: Range<Address>,
    pub percent: u64,
    pub neighbour: Option<(String, Range<Address>)>,
}

#[derive(Clone, Debug)]
pub enum DescriptionFault {
    /// `name` says what the image, the table or the line is called.
    Untrue {
        consumer: Consumer,
        name: String,
        untruth: Untruth,
    },
    Undescribed {
        consumer: Consumer,
        percent: u64,
        samples: u64,
        gaps: Vec<Gap>,
        other_gaps: usize,
    },
    /// `holder` is the file of another unwinder, which does have rules for the frame.
    FailedThrow {
        at: Address,
        name: Option<String>,
        unwinder: String,
        holder: Option<String>,
    },
    /// The rules of the frame at `at` have given the unwinder `caller` for a return address.
    ThrowAstray {
        at: Address,
        name: Option<String>,
        caller: Address,
    },
}

impl DescriptionFault {
    pub fn rule(&self) -> Rule {
        match self {
            Self::Untrue { untruth: Untruth::Misplaced { .. }, .. } => Rule::MisplacedCode,
            Self::Untrue { untruth: Untruth::WrongRule { .. }, .. } | Self::ThrowAstray { .. } => Rule::WrongFrames,
            Self::Untrue { .. } => Rule::BadImage,
            Self::Undescribed { .. } => Rule::UndescribedCode,
            Self::FailedThrow { .. } => Rule::MissingFrames,
        }
    }

    /// Only what the unwinder reads can crash the program.
    pub fn severity(&self) -> Severity {
        match (self.consumer(), self.rule()) {
            (Consumer::Unwinder, Rule::WrongFrames | Rule::MissingFrames) => Severity::Error,
            _ => Severity::Warning,
        }
    }

    pub fn consumer(&self) -> Consumer {
        match *self {
            Self::Untrue { consumer, .. } | Self::Undescribed { consumer, .. } => consumer,
            Self::FailedThrow { .. } | Self::ThrowAstray { .. } => Consumer::Unwinder,
        }
    }

    /// Whether it is a reason why code has no name.
    pub fn hides_code(&self) -> bool {
        use Untruth::{Misplaced, ShortSymbol};
        matches!(
            self,
            Self::Untrue {
                untruth: Misplaced { claim: Claim::Symbols | Claim::Sections, .. } | ShortSymbol { .. },
                ..
            }
        )
    }

    pub fn explain(&self) -> Explanation {
        match self {
            Self::Untrue { consumer, name, untruth } => explain_untruth(*consumer, name, untruth),
            Self::Undescribed { consumer, percent, samples, gaps, other_gaps } => {
                let more = if *other_gaps > 0 { format!("; and {other_gaps} more") } else { String::new() };
                let gaps = Vec::from_iter(gaps.iter().map(Gap::words)).join("; ");
                let (what, effect, fix) = match consumer {
                    Consumer::Perf => (
                        "perf has no name for",
                        "perf shows those samples as bare addresses",
                        "write a line or a load for every piece of code, stubs and trampolines too, when it is made, and flush it. \
                         Code that lies apart may be that of another JIT, such as PCRE2's",
                    ),
                    _ => (
                        "no debugger entry names",
                        "debuggers show ?? for those frames, and may lose their callers",
                        "give every piece of code a symbol before it runs, stubs and trampolines too, and keep that \
                         until it has stopped running",
                    ),
                };
                say(
                    format!("{what} the code of {percent}% of {samples} samples in JIT code: {gaps}{more}"),
                    effect,
                    fix,
                )
            }
            Self::ThrowAstray { at, name, caller } => say(
                format!(
                    "a throw failed at {}, whose frame rules give {caller} for its return address, where there is no code",
                    frame_in_words(*at, name)
                ),
                THROW_FAILS,
                FIX_RULES,
            ),
            Self::FailedThrow { at, name, unwinder, holder } => {
                let frame = frame_in_words(*at, name);
                let (why, fix) = match holder {
                    Some(holder) => (
                        format!(": its table was registered with {holder}"),
                        "have one unwinder in the process: link the one that gets the tables ahead of any other",
                    ),
                    None => (
                        String::new(),
                        "register frame rules with __register_frame for all code that a throw can pass, stubs too, or \
                         catch before it gets there",
                    ),
                };
                say(
                    format!("a throw failed at {frame}, for which the unwinder in {unwinder} has no rules{why}"),
                    THROW_FAILS,
                    fix,
                )
            }
        }
    }
}

impl Gap {
    fn words(&self) -> String {
        let place = match &self.neighbour {
            Some((name, code)) if code.contains(&self.code.start) => format!(", in {name}"),
            Some((name, code)) if code.start > self.code.start => {
                format!(", {} bytes before {name}", code.start.0 - self.code.start.0)
            }
            Some((name, code)) => format!(", {} bytes after {name}", self.code.start.0.saturating_sub(code.end.0)),
            None => ", far from any described code".to_owned(),
        };
        format!("{}-{} ({}%{place})", self.code.start, self.code.end, self.percent)
    }
}

fn explain_untruth(consumer: Consumer, name: &str, untruth: &Untruth) -> Explanation {
    match untruth {
        Untruth::Misplaced { claim, stray } => explain_misplaced(consumer, name, *claim, stray),
        Untruth::WrongRule { call, mistake } => {
            let (said, truth) = mistake_in_words(mistake);
            let effect = match (consumer, mistake) {
                (Consumer::Unwinder, Mistake::Saved { register, .. }) => {
                    format!("a throw through this call hands its catcher a wrong value in {register}")
                }
                (Consumer::Unwinder, _) => "a throw or a backtrace through this call goes astray, and may crash".into(),
                (_, Mistake::Saved { register, .. }) => {
                    format!("debuggers show a wrong {register} in the callers, and so wrong variables or frames")
                }
                _ => "debuggers show junk above this frame, or stop at it".into(),
            };
            say(
                format!("the frame rules in {name} are wrong at {}: they say {said}, but {truth}", call_in_words(call)),
                &effect,
                FIX_RULES,
            )
        }
        Untruth::NoRules { call } => say(
            format!(
                "{name} has no frame rules for {}, and that code keeps no frame pointer from its start on",
                call_in_words(call)
            ),
            "gdb takes some other word for the return address, and shows junk above this frame",
            "put an .eh_frame or a .debug_frame into the image, or begin each function with push rbp; mov rbp, rsp",
        ),
        Untruth::ShortSymbol { function, size, beyond } => say(
            format!(
                "the symbol {function} has {size} bytes, but its code and its frame rules go on to offset {beyond}"
            ),
            "debuggers show ?? for the rest of the function",
            "give st_size the length of all of the function's code",
        ),
        Untruth::AllocatedAtZero { section } => say(
            format!("{name} has the section {section} allocated at address 0"),
            "the sections of all such images overlap, so gdb's work for each new one grows with their number",
            "clear SHF_ALLOC on a section that is not loaded, or set its sh_addr",
        ),
        Untruth::MissingBytes { section } => say(
            format!("{name} ends before the contents of its section {section}"),
            "gdb warns of a section past the end of the file for each such entry",
            "make a section whose bytes are not in the image SHT_NOBITS",
        ),
        Untruth::LengthInOldDwarf { version } => say(
            format!("{name} has DWARF {version}, and gives DW_AT_high_pc as a length, which came with version 4"),
            "gdb reads the length as an address, drops the function's DWARF, and shows no source lines",
            "say version 4 in the unit's header, or give the end's address with DW_FORM_addr",
        ),
        Untruth::UnreadableDwarf { why } => say(
            format!("the DWARF in {name} cannot be read: {why}"),
            "debuggers complain, and show no source lines",
            "check the image with readelf --debug-dump or llvm-dwarfdump --verify",
        ),
    }
}

fn explain_misplaced(consumer: Consumer, name: &str, claim: Claim, &Stray { at, found, meant }: &Stray) -> Explanation {
    const FIX_COPY: &str =
        "describe the address at which the code runs, and not a buffer or a view that it is written to";
    let found_there = match found {
        Found::Impossible => "where no process can have code",
        Found::Unmapped => "where nothing is mapped",
        Found::Data => "in memory that is never executable",
        Found::Blank => "where no code is ever written",
    };
    let truth = meant.map(|meant| format!("; the code is at {meant}")).unwrap_or_default();
    let (subject, effect, fix) = match (consumer, claim) {
        (Consumer::Perf, _) => (
            format!("{name} puts"),
            "perf shows the samples in that code as bare addresses",
            "write the address at which the code runs, with all its 64 bits, in hexadecimal",
        ),
        (Consumer::Unwinder, _) => (
            format!("{name} puts"),
            "the unwinder has no rules for the real code, so a throw through it terminates",
            "write a table with relative pointers in its final place, within 2 GiB of its code, or use DW_EH_PE_absptr",
        ),
        (_, Claim::Symbols) => (
            format!("the symbols in {name} put"),
            "debuggers show ?? for its frames, and breakpoints in it never fire",
            "set each section's sh_addr to where it runs. A symbol's value is an offset from that in an ET_REL image, \
             and an address in any other",
        ),
        (_, Claim::Sections) => (
            format!("the sections in {name} put"),
            "debuggers do not look its addresses up in this image, and show ??",
            "set each section's sh_addr to where it runs",
        ),
        (_, Claim::DebugInfo | Claim::LineTable) => (
            format!("the {} in {name} puts", if claim == Claim::DebugInfo { ".debug_info" } else { ".debug_line" }),
            "debuggers show no source lines for it",
            "relocate the DWARF to where the code runs, or leave its relocations in an ET_REL image",
        ),
        (_, Claim::FrameRules) => (
            format!("the frame rules in {name} put"),
            "debuggers have no rules for the real code, and may show junk above its frames",
            "relocate the FDEs too. A relative pointer counts from the sh_addr of .eh_frame",
        ),
    };
    let is_copy = found == Found::Data && meant.is_some() && matches!(claim, Claim::Symbols | Claim::FrameRules);
    say(format!("{subject} code at {at}, {found_there}{truth}"), effect, if is_copy { FIX_COPY } else { fix })
}

fn frame_in_words(at: Address, name: &Option<String>) -> String {
    name.as_ref().map_or_else(|| format!("the JIT code at {at}"), |name| format!("{name}, at {at}"))
}

fn call_in_words(CallSite { at, start, function, instruction }: &CallSite) -> String {
    let function = function.as_deref().unwrap_or("its function");
    format!("`{instruction}` at {at}, {} bytes into {function}", at.0.wrapping_sub(start.0))
}

/// What the rules say, and what is so.
fn mistake_in_words(mistake: &Mistake) -> (String, String) {
    match mistake {
        Mistake::Frame { base, said, truth } => (
            format!("that the CFA is {base}{said:+}"),
            truth.map_or_else(|| format!("{base} does not point into this frame"), |it| format!("it is {base}{it:+}")),
        ),
        Mistake::ReturnAddress { said, truth } => {
            (format!("that the return address is at CFA{said:+}"), format!("it is at CFA{truth:+}"))
        }
        Mistake::Saved { register, said, truth } => {
            let place =
                |offset: &Option<i64>| offset.map_or("unchanged".to_owned(), |it| format!("saved at CFA{it:+}"));
            (format!("that {register} is {}", place(said)), format!("it is {}", place(truth)))
        }
    }
}
