//! Finds the spans that overlap a range of addresses.
//!
//! It is an interval tree, balanced as a treap. Its links are in the spans, so it never allocates.

#![forbid(unsafe_code)]

use std::ops::Range;
use std::ptr;

use super::span::{Link, Span};

type Tree = Option<&'static Span>;

/// A span's range must not change while it is in here.
#[derive(Default)]
pub struct Index(Link);

impl Index {
    pub fn insert(&self, span: &'static Span) {
        span.children.iter().for_each(|child| child.set(None));
        let [before, after] = split(self.0.get(), span);
        self.0.set(join(join(before, Some(refresh(span))), after));
    }

    pub fn remove(&self, span: &'static Span) {
        self.0.set(remove(self.0.get(), span));
    }

    /// The first span, by its start, that overlaps `range` and is `wanted`.
    pub fn find(&self, range: &Range<u64>, mut wanted: impl FnMut(&'static Span) -> bool) -> Tree {
        find(self.0.get().filter(|_| !range.is_empty()), range, &mut wanted)
    }

    /// The first part of `range` that spans cover without a gap.
    pub fn first_covered(&self, range: &Range<u64>) -> Option<Range<u64>> {
        let Range { start, mut end } = self.find(range, |_| true)?.range();
        while let Some(next) = self.find(&(end..range.end.min(end + 1)), |_| true) {
            end = next.range().end;
        }
        Some(start.max(range.start)..end.min(range.end))
    }
}

fn key(span: &Span) -> (u64, u64) {
    (span.range().start, span.address())
}

/// As good as random, since it has nothing to do with the order of the keys.
fn priority(span: &Span) -> u64 {
    let mix = |word: u64| (word ^ word >> 31).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    mix(mix(span.address()))
}

fn refresh(span: &'static Span) -> &'static Span {
    let below = span.children.iter().filter_map(Link::get).map(|child| child.highest_end.get());
    span.highest_end.set(below.fold(span.range().end, u64::max));
    span
}

/// The spans that come before `at`, and those that come after it.
fn split(tree: Tree, at: &Span) -> [Tree; 2] {
    let Some(root) = tree else { return [None; 2] };
    let side = usize::from(key(root) < key(at));
    let mut parts = split(root.children[side].get(), at);
    root.children[side].set(parts[1 - side]);
    parts[1 - side] = Some(refresh(root));
    parts
}

fn join(before: Tree, after: Tree) -> Tree {
    let (Some(left), Some(right)) = (before, after) else { return before.or(after) };
    if priority(left) > priority(right) {
        left.children[1].set(join(left.children[1].get(), after));
        Some(refresh(left))
    } else {
        right.children[0].set(join(before, right.children[0].get()));
        Some(refresh(right))
    }
}

fn remove(tree: Tree, span: &Span) -> Tree {
    let root = tree?;
    if ptr::eq(root, span) {
        return join(root.children[0].get(), root.children[1].get());
    }
    let child = &root.children[usize::from(key(root) < key(span))];
    child.set(remove(child.get(), span));
    Some(refresh(root))
}

fn find(tree: Tree, range: &Range<u64>, wanted: &mut impl FnMut(&'static Span) -> bool) -> Tree {
    let root = tree.filter(|root| root.highest_end.get() > range.start)?;
    find(root.children[0].get(), range, wanted).or_else(|| {
        let own = Some(root.range()).filter(|own| own.start < range.end)?;
        if own.end > range.start && wanted(root) {
            return Some(root);
        }
        find(root.children[1].get(), range, wanted)
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::memory::page_map::Placement;
    use crate::pinned::span::Pool;

    #[test]
    fn it_agrees_with_a_list_under_a_fixed_series_of_changes() {
        let (pool, index, mut list) = (Pool::default(), Index::default(), Vec::new());
        let mut seed = 1u64;
        let mut draw = |bound: u64| {
            seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            (seed >> 33) % bound
        };
        for _ in 0..5000 {
            let start = 1 + draw(2000);
            let range = start..start + 1 + draw(40);
            let is_covered = |at: &u64| list.iter().any(|span: &&Span| span.range().contains(at));
            let expected = range.clone().find(is_covered).map(|start| {
                start..(start..range.end).find(|at| !is_covered(at)).unwrap_or(range.end)
            });
            assert_eq!(index.first_covered(&range), expected);
            if draw(200) < list.len() as u64 {
                let span = list.swap_remove(draw(list.len() as u64) as usize);
                index.remove(span);
                pool.give_back(span);
            } else {
                let (start, protection, released_by) = (Some(start), None, None);
                let placement = Placement { registered: range, start, protection, released_by };
                list.push(pool.take(&placement).unwrap());
                index.insert(list[list.len() - 1]);
            }
        }
    }
}
