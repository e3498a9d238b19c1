//! The inside of a namespace, which is what ORC calls a JITDylib. A module that stands alone is a namespace of one.

mod construction;
mod graph;
mod handles;
mod lazy;
mod linker;
mod lookahead;
mod part_calls;
mod part_linker;
mod parts;
mod redefine;
mod state;
mod surroundings;
mod swaps;
mod symbols;
mod unit;
mod versions;

pub use self::handles::{Hold, Kind, Owner};
pub use self::lazy::LazyFunctions;
pub use self::redefine::next_serial;
pub use self::unit::{Compiled, Role};

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;

    use super::graph::{Graph, Id};

    proptest! {
        #[test]
        fn each_release_frees_just_what_no_held_node_leads_to(
            uses in prop::collection::vec((1..=8 as Id, 1..=8 as Id), 0..16),
            order in Just(Vec::from_iter(1..=8 as Id)).prop_shuffle(),
        ) {
            let mut graph = Graph::default();
            order.iter().for_each(|_| _ = graph.insert(()));
            for (user, used) in uses {
                graph.add_use(user, used);
            }
            for (done, &released) in order.iter().enumerate() {
                let live = graph.reachable(order[done + 1..].iter().copied(), |()| true);
                graph.release(released);
                graph.remove(&graph.garbage([released]));
                prop_assert_eq!(graph.iter().map(|(id, ())| id).collect::<BTreeSet<_>>(), live);
            }
        }
    }
}
