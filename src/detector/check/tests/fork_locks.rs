//! Which waits of a forked child are for a lock that its parent held.

use super::events::{module, site};
use super::{Nameless, summary};
use crate::detector::check::{Checker, Suppressions};
use crate::detector::trace::{Event, ForkPoint, ForkWait, FunctionId, Registrar, Sleep};

const MAIN: FunctionId = (1, 0x100);
const REGISTER: FunctionId = (1, 0x200);

/// The ids of the thread that forks, and of its parent's other thread. Both call the hook.
const FORKER: u32 = 101;
const RIVAL: u32 = 102;

/// The verdict on a wait for the rival's mutex inside `REGISTER`, with whatever `vary` changes.
fn verdict(vary: impl FnOnce(&mut Sleep)) -> String {
    let mut sleep = Sleep {
        site: site(3),
        owner_word: Some(RIVAL),
        is_in_ownerless_lock: false,
        has_always_been_alone: true,
        registering: vec![REGISTER, MAIN],
        registers_under_lock: false,
        was_interrupted: false,
    };
    vary(&mut sleep);
    let registrars = [(FORKER, 1), (RIVAL, 2)].map(|(tid, it)| Registrar { tid, site: site(it), owner: module(1) });
    let forks = vec![ForkPoint { site: site(1), functions: vec![MAIN], registrars: registrars.into() }];
    let mut checker = Checker::default();
    checker.observe(Event::ForkWait(Box::new(ForkWait { process: 2, forks, sleep: Some(sleep) })));
    summary(&checker.finish(Suppressions::default(), &mut Nameless))
}

#[test]
fn the_holder_must_be_known() {
    assert_eq!(verdict(|_| {}), "error fork-locked");
    assert_eq!(verdict(|it| it.owner_word = None), "unchecked");
    assert_eq!(verdict(|it| (it.owner_word, it.is_in_ownerless_lock) = (None, true)), "error fork-locked");
    assert_eq!(verdict(|it| (it.owner_word, it.has_always_been_alone) = (Some(FORKER), false)), "unchecked");
}

#[test]
fn the_wait_must_be_on_the_way_to_the_hook() {
    assert_eq!(verdict(|it| it.registering = vec![MAIN]), "");
    assert_eq!(verdict(|it| (it.registering, it.registers_under_lock) = (vec![], true)), "error fork-locked");
    assert_eq!(verdict(|it| (it.owner_word, it.was_interrupted) = (None, true)), "");
}
