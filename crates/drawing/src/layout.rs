//! Where the boxes and the cables go.
//!
//! Tiers follow each other in depth, and the nodes of one tier lie across. A small subnet is drawn
//! with depth going down. In a large one it goes to the right, where names take less room.

use std::collections::HashMap;

use crate::snapshot::{Cable, Snapshot};
use crate::text::{cells, label};
use crate::tiers::Tiers;

/// The width of a character in the labels' font.
pub const CELL: f32 = 7.3;
/// What a screen shows without shrinking the picture.
const SCREEN_WIDTH: f32 = 1700.0;
const HOST_HEIGHT: f32 = 18.0;
const SWITCH_HEIGHT: f32 = 24.0;
const GAP: f32 = 5.0;
/// The length of the stub between a host and the line that runs past its leaf's hosts.
const STUB: f32 = 8.0;
const LONGEST_COLUMN: usize = 24;

#[derive(Clone, Copy, Debug, Default)]
struct Point {
    across: f32,
    depth: f32,
}

/// A node's box.
#[derive(Clone, Copy, Default)]
struct Place {
    centre: Point,
    size: Point,
    /// The switch whose hosts it is among.
    leaf: Option<usize>,
}

pub type Xy = (f32, f32);

pub struct Layout {
    is_sideways: bool,
    places: Vec<Place>,
    size: Point,
    /// The name and depth of each tier.
    tiers: Vec<(String, f32)>,
}

/// A cable, as SVG's path data.
pub struct Route {
    pub whole: String,
    /// What it does not share with the cables of other hosts.
    pub own: String,
    pub middle: Xy,
}

impl Layout {
    pub fn of(snapshot: &Snapshot) -> Self {
        let tiers = Tiers::of(snapshot);
        let upright = Self::arrange(snapshot, &tiers, false);
        if upright.size().0 <= SCREEN_WIDTH {
            upright
        } else {
            Self::arrange(snapshot, &tiers, true)
        }
    }

    fn arrange(snapshot: &Snapshot, tiers: &Tiers, is_sideways: bool) -> Self {
        let places = vec![Place::default(); snapshot.nodes.len()];
        let mut layout = Self { is_sideways, places, size: Point::default(), tiers: Vec::new() };
        let size = |nodes: &mut dyn Iterator<Item = &usize>, height| {
            let widest = nodes.map(|&node| cells(&label(&snapshot.nodes[node].name()))).max();
            let width = widest.unwrap_or(0) as f32 * CELL + 12.0;
            let (across, depth) = if is_sideways { (height, width) } else { (width, height) };
            Point { across, depth }
        };
        let host = size(&mut tiers.hosts.iter().flatten(), HOST_HEIGHT);
        let sizes: Vec<_> =
            tiers.switches.iter().map(|it| size(&mut it.iter(), SWITCH_HEIGHT)).collect();

        // The hosts of a leaf form a block, of as many lanes as they need.
        let lane = host.across + STUB + GAP;
        let per_lane = match is_sideways {
            true => (SCREEN_WIDTH / (host.depth + GAP)).max(1.0) as usize,
            false => LONGEST_COLUMN,
        };
        let leaf_size = sizes.first().copied().unwrap_or_default();
        let block = |hosts: &Vec<_>| {
            (hosts.len().div_ceil(per_lane) as f32 * lane).max(leaf_size.across + GAP)
        };
        let blocks = &tiers.hosts
            [..tiers.hosts.len() - usize::from(tiers.hosts.last().is_some_and(Vec::is_empty))];
        let needed = blocks.iter().map(block).sum::<f32>();
        let tier_spans = tiers
            .switches
            .iter()
            .zip(&sizes)
            .map(|(it, size)| it.len() as f32 * (size.across + GAP));
        let span = tier_spans.fold(needed, f32::max);

        // Cables that fan out widely need room, or they merge into one band.
        let reach = (span / 4.0).clamp(90.0, 500.0);
        let mut depth = 0.0;
        for (tier, (switches, &size)) in tiers.switches.iter().zip(&sizes).enumerate().rev() {
            // Cables within the top tier arch over it.
            depth += if depth == 0.0 { 40.0 } else { reach } + size.depth / 2.0;
            for (index, &node) in switches.iter().enumerate() {
                let across = span * (index as f32 + 0.5) / switches.len() as f32;
                layout.places[node] = Place { centre: Point { across, depth }, size, leaf: None };
            }
            layout.tiers.push((format!("tier {}", tier + 1), depth));
            depth += size.depth / 2.0;
        }
        depth += if tiers.switches.is_empty() { 40.0 } else { 24.0 };
        layout.tiers.push(("hosts".into(), depth + host.depth / 2.0));
        layout.size = Point { across: span, depth };

        let mut start = 0.0;
        for (index, hosts) in blocks.iter().enumerate() {
            let leaf = tiers.switches.first().and_then(|leaves| leaves.get(index)).copied();
            let width = block(hosts) * span / needed;
            let middle = start + width / 2.0;
            leaf.into_iter().for_each(|leaf| layout.places[leaf].centre.across = middle);
            let first_lane = middle - (hosts.len().div_ceil(per_lane) as f32 - 1.0) * lane / 2.0;
            for (slot, &node) in hosts.iter().enumerate() {
                let far = depth + (slot % per_lane + 1) as f32 * (host.depth + GAP);
                let across = first_lane + (slot / per_lane) as f32 * lane + STUB / 2.0;
                let centre = Point { across, depth: far - GAP - host.depth / 2.0 };
                layout.places[node] = Place { centre, size: host, leaf };
                layout.size.depth = layout.size.depth.max(far);
            }
            start += width;
        }
        layout
    }

    fn xy(&self, Point { across, depth }: Point) -> Xy {
        if self.is_sideways { (depth, across) } else { (across, depth) }
    }

    pub fn size(&self) -> Xy {
        self.xy(self.size)
    }

    /// The centre and the size of a node's box.
    pub fn node(&self, node: usize) -> (Xy, Xy) {
        (self.xy(self.places[node].centre), self.xy(self.places[node].size))
    }

    /// The name of each tier, and the centre of its place outside the drawing.
    pub fn tiers(&self) -> impl Iterator<Item = (&str, Xy)> {
        let across = if self.is_sideways { -12.0 } else { -32.0 };
        self.tiers
            .iter()
            .map(move |(name, depth)| (&**name, self.xy(Point { across, depth: *depth })))
    }

    /// One for each cable. Those between the same two nodes lie side by side.
    pub fn routes(&self, cables: &[Cable]) -> Vec<Route> {
        let pair = |cable: &Cable| {
            let [a, b] = cable.ends.map(|end| end.node);
            let key = |node: usize| (self.places[node].centre.depth, node);
            if key(a) <= key(b) { (a, b) } else { (b, a) }
        };
        let mut bundles = HashMap::<_, (f32, f32)>::new();
        cables.iter().for_each(|cable| bundles.entry(pair(cable)).or_default().1 += 1.0);
        let route = |cable| {
            let (upper, lower) = pair(cable);
            let (taken, count) = bundles.entry((upper, lower)).or_default();
            *taken += 1.0;
            let shift = (*taken - (*count + 1.0) / 2.0) * (16.0 / *count).min(5.0);
            match self.places[lower].leaf == Some(upper) {
                true => self.branch(self.places[upper], self.places[lower], shift),
                false => self.curve(self.places[upper], self.places[lower], shift),
            }
        };
        cables.iter().map(route).collect()
    }

    fn path(&self, command: char, points: &[(f32, f32)]) -> String {
        let points = points.iter().map(|&(across, depth)| self.xy(Point { across, depth }));
        let mut points = points.map(|(x, y)| format!("{x:.1} {y:.1}"));
        let start = points.next().unwrap_or_default();
        format!("M{start}{command}{}", points.collect::<Vec<_>>().join(" "))
    }

    /// From a leaf, past its nearer hosts, to one of them.
    fn branch(&self, leaf: Place, host: Place, shift: f32) -> Route {
        let edge = host.centre.across - host.size.across / 2.0;
        let (stem, level) = (edge - STUB, host.centre.depth + shift);
        let start = leaf.centre.depth + leaf.size.depth / 2.0;
        let (from, turn) = (leaf.centre.across, start + 12.0);
        let points = [(from, start), (from, turn), (stem, turn), (stem, level), (edge, level)];
        let middle = self.xy(Point { across: edge - STUB / 2.0, depth: level });
        Route { whole: self.path('L', &points), own: self.path('L', &points[3..]), middle }
    }

    /// Straight from one tier to the next, or an arch within a tier.
    fn curve(&self, upper: Place, lower: Place, shift: f32) -> Route {
        let (mut from, mut to) = (upper.centre.across + shift, lower.centre.across + shift);
        let end = lower.centre.depth - lower.size.depth / 2.0;
        let (whole, depth) = if upper.centre.depth < lower.centre.depth {
            let start = upper.centre.depth + upper.size.depth / 2.0;
            (self.path('L', &[(from, start), (to, end)]), (start + end) / 2.0)
        } else {
            if from == to {
                (from, to) = (from - 8.0, to + 8.0);
            }
            let rise = ((to - from).abs() / 4.0).clamp(20.0, 42.0) + shift;
            let points = [(from, end), (from, end - rise), (to, end - rise), (to, end)];
            (self.path('C', &points), end - rise * 0.75)
        };
        Route {
            own: whole.clone(),
            whole,
            middle: self.xy(Point { across: (from + to) / 2.0, depth }),
        }
    }
}
