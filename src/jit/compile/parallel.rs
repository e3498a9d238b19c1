//! Compiles a module, on several threads if it is large and the recipe allows.

use std::{panic, thread};

use super::partition::{self, Share};
use super::passes::{self, Recipe};
use super::{linkage, merge};
use crate::jit::error::Error;
use crate::jit::source::ir::{self, Ir};
use crate::jit::source::parse::{self, Bodies, Format};
use crate::jit::stack;
use crate::jit::target::OptLevel;

pub fn compile(ir: Ir, recipe: &Recipe) -> Result<Vec<u8>, Error> {
    linkage::prepare(&ir.module(), recipe.is_replaceable);
    // A pipeline of the user's may count on seeing the whole module.
    let may_share = recipe.threads > 1 && recipe.passes.as_deref().is_none_or(str::is_empty);
    let is_optimised = recipe.passes.is_none() && recipe.target.level != OptLevel::O0;
    match may_share.then(|| partition::share_out(&ir.module(), recipe.threads, is_optimised)).flatten() {
        Some(shares) => compile_shares(ir, &shares, recipe),
        None => passes::compile(ir, recipe),
    }
}

fn compile_shares(ir: Ir, shares: &[Share], recipe: &Recipe) -> Result<Vec<u8>, Error> {
    let name = &ir.name.clone();
    let failure = |message| Error::compile(name, message);
    let compile = |ir: Ir, share: &Share| {
        stack::run(|| share.keep_in(&ir.module())).map_err(failure)?;
        passes::compile(ir, recipe)
    };
    // A context belongs to one thread at a time, so each of the others reads a copy into its own.
    let bitcode = stack::run(|| ir::bitcode(&ir.module())).map_err(failure)?;
    let compile_copy = |share| compile(parse::parse(name, Format::TrustedBitcode, &bitcode, Bodies::Now)?, share);
    let objects = thread::scope(|scope| {
        let spawn = |share| (share, thread::Builder::new().spawn_scoped(scope, move || compile_copy(share)));
        let helpers: Vec<_> = shares[1..].iter().map(spawn).collect();
        let others = helpers.into_iter().map(|(share, helper)| match helper {
            Ok(helper) => helper.join().unwrap_or_else(|panic| panic::resume_unwind(panic)),
            // If a thread cannot be had, this one does its share.
            Err(_) => compile_copy(share),
        });
        [compile(ir, &shares[0])].into_iter().chain(others).collect::<Result<Vec<_>, _>>()
    })?;
    merge::merge(&objects).map_err(|why| failure(format!("its parts cannot be joined: {why}")))
}
