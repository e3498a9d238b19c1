//! Asks the host's resolver for names while no lock is held, so that it may use the JIT as it likes.
//!
//! A link that needs an answer notes its questions and fails. It is tried again once they have been asked.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ffi::c_void;
use std::ptr::NonNull;
use std::sync::Arc;

use crate::jit::error::Error;
use crate::jit::exit;

pub type Resolver = dyn Fn(&str) -> Option<NonNull<c_void>> + Send + Sync;

/// A resolver's address and a name. The namespaces of one link may belong to several JITs.
type Question = (usize, String);

/// It keeps its resolver, so that no other gets that address.
type Answer = (Arc<Resolver>, Option<u64>);

#[derive(Default)]
pub struct Inquiry {
    open: RefCell<Vec<(Arc<Resolver>, String)>>,
    answers: RefCell<HashMap<Question, Answer>>,
}

fn question(resolver: &Arc<Resolver>, name: &str) -> Question {
    (Arc::as_ptr(resolver).addr(), name.to_owned())
}

impl Inquiry {
    /// Repeats `link` until it succeeds, or fails with no question left. It must hold no lock when it fails.
    pub fn conduct<T>(mut link: impl FnMut(&Self) -> Result<T, Error>) -> Result<T, Error> {
        let inquiry = Self::default();
        loop {
            // This comes before any lock that the link takes, since work that `exit` waits for may need that lock.
            let result = exit::held_off(|| link(&inquiry));
            if result.is_ok() || !inquiry.ask() {
                return result;
            }
        }
    }

    /// What `resolver` has said of `name`, or `None` if it has yet to be asked.
    pub(super) fn answer(&self, resolver: &Arc<Resolver>, name: &str) -> Option<Option<u64>> {
        let answer = self.answers.borrow().get(&question(resolver, name)).map(|&(_, address)| address);
        if answer.is_none() {
            self.open.borrow_mut().push((Arc::clone(resolver), name.to_owned()));
        }
        answer
    }

    /// Fails the link of `file` if a question is open, as one about a weak symbol may be although nothing is missing.
    pub fn check(&self, file: &str) -> Result<(), Error> {
        let is_settled = self.open.borrow().is_empty();
        if is_settled { Ok(()) } else { Err(Error::link(file, "the resolver has yet to be asked")) }
    }

    /// Asks the open questions, and says whether there were any.
    pub(super) fn ask(&self) -> bool {
        let open = self.open.take();
        for (resolver, name) in &open {
            let ask = || (Arc::clone(resolver), resolver(name).map(|it| it.as_ptr().expose_provenance() as u64));
            self.answers.borrow_mut().entry(question(resolver, name)).or_insert_with(ask);
        }
        !open.is_empty()
    }
}
