//! Any other command. It is repeated whole, and only its ending says how it went.

use std::path::Path;

use super::{Driver, Harness, Inquiry, Listing, Order, Request};
use crate::detector::stress::Error;
use crate::detector::stress::invocation::Invocation;

pub struct WholeCommand;

impl Harness for WholeCommand {
    fn name(&self) -> &'static str {
        "command"
    }

    fn aliases(&self) -> &'static [&'static str] {
        &["none"]
    }

    fn description(&self) -> &'static str {
        "Repeat the command whole"
    }

    fn list(&self, inquiry: &Inquiry<'_>) -> Result<Listing, Error> {
        Ok(Listing::new(Repeater(inquiry.program.command.clone()), None, Order::Fixed))
    }
}

struct Repeater(Invocation);

impl Driver for Repeater {
    fn arrange(&self, _: &Request<'_>, _: &Path) -> Result<Invocation, Error> {
        Ok(self.0.clone())
    }

    fn plain(&self, _: &Request<'_>) -> Option<Invocation> {
        Some(self.0.clone())
    }
}
