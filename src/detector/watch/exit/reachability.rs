//! Works out from the instructions whether a thread could still come to some function.

use std::collections::{HashMap, HashSet, VecDeque};

use super::{Departure, Manner};
use crate::detector::arch::{self, Destination, Flow};
use crate::detector::symbolize::ResumePoint;
use crate::detector::trace::{Address, MAX_FRAMES};
use crate::detector::watch::space::Space;

/// A search gives up after this many instructions, which it spends on the nearest calls first.
const INSTRUCTION_LIMIT: usize = 20_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reachability {
    /// Every way from there has been followed, and none leads to a goal.
    Never,
    /// None that could be followed does. Others go through a register, or too far.
    Unknown,
    Reaches,
}

pub struct ReachabilitySearch {
    /// Functions, and words through which they are called.
    goals: Vec<Address>,
    known: HashMap<Address, Reachability>,
}

impl ReachabilitySearch {
    pub fn new(goals: Vec<Address>) -> Self {
        Self { goals, known: HashMap::new() }
    }

    /// Whether a killed thread could still have reached a goal. `None` if it had called `exit` or `exec` itself.
    pub fn of(&mut self, departure: &Departure, space: &mut Space) -> Option<Reachability> {
        let Some(points) = unfinished(departure, space) else { return Some(Reachability::Unknown) };
        points.into_iter().map(|point| self.ahead_of(point.address(), space)).max()
    }

    /// The reachability from `start` until its function returns. The C library is taken to lead nowhere.
    fn ahead_of(&mut self, start: Address, space: &Space) -> Reachability {
        *self.known.entry(start).or_insert_with(|| {
            let (seen, waiting) = (HashSet::new(), VecDeque::from([start]));
            Search { goals: &self.goals, space, seen, waiting, reachability: Reachability::Never }.run()
        })
    }
}

/// The frames that a thread would have gone on with, had it not been cut short. `None` if there is no telling.
fn unfinished(departure: &Departure, space: &mut Space) -> Option<Vec<ResumePoint>> {
    let mut registers = departure.registers?;
    let mut before = registers;
    before.rewind_to_breakpoint();
    if space.breakpoints.hit(&*space.target, before.pc()).is_some() {
        registers = before;
    } else {
        registers.finish_return(&|at| space.target.pointer(at))?;
    }
    let (unwinder, memory) = space.unwinder();
    let mut points = unwinder.walk(&registers, memory);
    // Where a function has no unwind table, the walk may have skipped its callers or stopped short.
    let has_table = |point: &ResumePoint| {
        let module = space.module_at(point.inside());
        module.is_some_and(|it| it.binary.function_around(point.inside().0.wrapping_sub(it.bias)).is_some())
    };
    if points.len() == MAX_FRAMES || !points.iter().all(has_table) {
        return None;
    }
    if departure.manner == Manner::Willing {
        // It has given up its own work, but not that which a signal's handler has interrupted.
        let interrupted = points.iter().skip(1).position(|point| matches!(point, ResumePoint::Interrupted(_)));
        points.drain(..interrupted.map_or(points.len(), |index| index + 1));
    }
    // Compilers drop the code that follows an abort or a certain fault.
    Some(points).filter(|points| points.is_empty() || !departure.has_crashed)
}

struct Search<'a> {
    goals: &'a [Address],
    space: &'a Space,
    seen: HashSet<Address>,
    waiting: VecDeque<Address>,
    reachability: Reachability,
}

impl Search<'_> {
    fn run(mut self) -> Reachability {
        while let Some(start) = self.waiting.pop_front() {
            if self.goals.contains(&start) {
                return Reachability::Reaches;
            }
            if self.seen.len() > INSTRUCTION_LIMIT || self.follow(start).is_none() {
                self.reachability = Reachability::Unknown;
            }
        }
        self.reachability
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
                    None => self.reachability = Reachability::Unknown,
                },
                Flow::Jump(Some(to)) => return resolve(to).map(|to| self.waiting.push_front(to)),
                // It is a call in place of a return, or a switch, which may go to anything in the function.
                Flow::Jump(None) => {
                    let function = function?;
                    self.waiting.extend(arch::destinations(binary.code(&function), function.start).filter_map(resolve));
                    return None;
                }
                Flow::Return | Flow::Trap => break,
            }
        }
        Some(())
    }
}
