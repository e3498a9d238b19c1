//! perf's table of the symbols in a map: a red-black tree by their starts, which it searches as if none overlapped.
//!
//! Where some do, the name that a sample gets depends on the shape of that tree, so this builds the same one.

use std::ops::Range;

use crate::detector::trace::Address;

struct Node {
    code: Range<Address>,
    parent: Option<usize>,
    /// The left one and the right one.
    children: [Option<usize>; 2],
    is_red: bool,
}

/// Symbols are known by the order in which they were added.
#[derive(Default)]
pub struct SymbolTree {
    nodes: Vec<Node>,
    root: Option<usize>,
}

impl SymbolTree {
    pub fn find(&self, at: Address) -> Option<usize> {
        let step = |&index: &usize| {
            let Node { code, children, .. } = &self.nodes[index];
            children[usize::from(at >= code.start)]
        };
        std::iter::successors(self.root, step).find(|&index| self.nodes[index].code.contains(&at))
    }

    pub fn add(&mut self, code: Range<Address>) {
        let side = |index: usize| usize::from(code.start >= self.nodes[index].code.start);
        let parent = std::iter::successors(self.root, |&index| self.nodes[index].children[side(index)]).last();
        let (new, place) = (self.nodes.len(), parent.map(|parent| (parent, side(parent))));
        self.nodes.push(Node { code, parent, children: [None; 2], is_red: true });
        self.attach(place, Some(new));
        self.balance(new);
    }

    /// Puts a subtree on one side of a parent, or at the root.
    fn attach(&mut self, place: Option<(usize, usize)>, child: Option<usize>) {
        *place.map_or(&mut self.root, |(parent, side)| &mut self.nodes[parent].children[side]) = child;
        if let Some(child) = child {
            self.nodes[child].parent = place.map(|(parent, _)| parent);
        }
    }

    fn place_of(&self, node: usize) -> Option<(usize, usize)> {
        self.nodes[node].parent.map(|parent| (parent, usize::from(self.nodes[parent].children[1] == Some(node))))
    }

    /// Rotates a node into the place of its parent.
    fn raise(&mut self, node: usize) {
        let Some((parent, side)) = self.place_of(node) else { return };
        self.attach(self.place_of(parent), Some(node));
        self.attach(Some((parent, side)), self.nodes[node].children[1 - side]);
        self.attach(Some((node, 1 - side)), Some(parent));
    }

    fn balance(&mut self, mut node: usize) {
        while let Some((parent, side)) = self.place_of(node).filter(|&(parent, _)| self.nodes[parent].is_red)
            && let Some((grandparent, parents_side)) = self.place_of(parent)
        {
            self.nodes[grandparent].is_red = true;
            if let Some(uncle) = self.nodes[grandparent].children[1 - parents_side].filter(|&it| self.nodes[it].is_red)
            {
                (self.nodes[parent].is_red, self.nodes[uncle].is_red, node) = (false, false, grandparent);
                continue;
            }
            let top = if side == parents_side { parent } else { node };
            if top == node {
                self.raise(node);
            }
            self.raise(top);
            self.nodes[top].is_red = false;
            break;
        }
        if let Some(root) = self.root {
            self.nodes[root].is_red = false;
        }
    }
}
