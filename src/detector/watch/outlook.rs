//! Works out from the instructions whether a thread could still come to some function.

use std::collections::{HashMap, HashSet, VecDeque};

use super::departure::Departure;
use super::space::Space;
use crate::detector::arch::{self, Destination, Flow};
use crate::detector::trace::Address;

/// A search gives up after this many instructions, which it spends on the nearest calls first.
const INSTRUCTION_LIMIT: usize = 20_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Outlook {
    /// Every way from there has been followed, and none leads to a goal.
    Never,
    /// None that could be followed does. Others go through a register, or too far.
    Unknown,
    Reaches,
}

pub struct Lookout {
    /// Functions, and words through which they are called.
    goals: Vec<Address>,
    known: HashMap<Address, Outlook>,
}

impl Lookout {
    pub fn new(goals: Vec<Address>) -> Self {
        Self { goals, known: HashMap::new() }
    }

    /// The outlook of a thread that was cut short, or `None` if it had given up all its work.
    pub fn of(&mut self, departure: &Departure, space: &mut Space) -> Option<Outlook> {
        let Some(points) = space.unfinished(departure) else { return Some(Outlook::Unknown) };
        points.into_iter().map(|point| self.ahead_of(point.address(), space)).max()
    }

    /// The outlook from `start` until its function returns. The C library is taken to lead nowhere.
    fn ahead_of(&mut self, start: Address, space: &Space) -> Outlook {
        *self.known.entry(start).or_insert_with(|| {
            let (seen, waiting) = (HashSet::new(), VecDeque::from([start]));
            Search { goals: &self.goals, space, seen, waiting, outlook: Outlook::Never }.run()
        })
    }
}

struct Search<'a> {
    goals: &'a [Address],
    space: &'a Space,
    seen: HashSet<Address>,
    waiting: VecDeque<Address>,
    outlook: Outlook,
}

impl Search<'_> {
    fn run(mut self) -> Outlook {
        while let Some(start) = self.waiting.pop_front() {
            if self.goals.contains(&start) {
                return Outlook::Reaches;
            }
            if self.seen.len() > INSTRUCTION_LIMIT || self.follow(start).is_none() {
                self.outlook = Outlook::Unknown;
            }
        }
        self.outlook
    }

    /// Goes from `start` to the first instruction that does not lead to the next. It fails where there is no file.
    fn follow(&mut self, start: Address) -> Option<()> {
        let module = self.space.module_at(start)?;
        let (binary, mut at) = (&module.binary, start.0.wrapping_sub(module.bias));
        if module.is_c_library || self.seen.contains(&start) {
            return Some(());
        }
        // After a call that does not return comes some other function.
        let function = binary.function_around(at);
        let code = function.as_ref().map_or(binary.bytes_at(at)?, |function| binary.code(&(at..function.end)));
        let resolve = |destination| match destination {
            Destination::Direct(to) => Some(module.at(to)),
            Destination::Through(slot) if self.goals.contains(&module.at(slot)) => Some(module.at(slot)),
            Destination::Through(slot) => self.space.target.pointer(module.at(slot)),
        };
        for (flow, next) in arch::flows(code, at) {
            if !self.seen.insert(module.at(std::mem::replace(&mut at, next))) {
                break;
            }
            match flow {
                Flow::Next => {}
                Flow::Branch(to) => self.waiting.push_front(module.at(to)),
                Flow::Call(to) => match to.and_then(resolve) {
                    Some(to) => self.waiting.push_back(to),
                    None => self.outlook = Outlook::Unknown,
                },
                Flow::Jump(Some(to)) => return resolve(to).map(|to| self.waiting.push_front(to)),
                // It is a call in place of a return, or a switch, which may go to anything in the function.
                Flow::Jump(None) => {
                    let function = function?;
                    self.waiting.extend(arch::destinations(binary.code(&function), function.start).filter_map(resolve));
                    return None;
                }
                Flow::End => break,
            }
        }
        Some(())
    }
}
