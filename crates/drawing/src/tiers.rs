//! Which tier each switch belongs to, and the order within a tier.

use std::mem;

use crate::snapshot::Snapshot;
use crate::text::natural_key;

const HOSTS_ON_A_SPINE: usize = 4;

pub struct Tiers {
    /// Indices of nodes, from the leaves upwards.
    pub switches: Vec<Vec<usize>>,
    /// The hosts of each leaf, in the order of its ports. One more list has those of no leaf.
    pub hosts: Vec<Vec<usize>>,
}

impl Tiers {
    pub fn of(snapshot: &Snapshot) -> Self {
        let graph = Graph::of(snapshot);
        let mut switches = graph.layers();
        graph.order(&mut switches);

        let mut is_placed: Vec<_> = snapshot.nodes.iter().map(|node| node.is_switch).collect();
        let mut place = |node: &usize| !mem::replace(&mut is_placed[*node], true);
        let mut hosts: Vec<Vec<_>> = Vec::new();
        for &leaf in switches.first().into_iter().flatten() {
            hosts.push(graph.neighbours[leaf].iter().copied().filter(&mut place).collect());
        }
        let of_other_switches = switches.iter().flatten().flat_map(|&it| &graph.neighbours[it]);
        hosts.push(
            of_other_switches.copied().chain(0..snapshot.nodes.len()).filter(place).collect(),
        );
        Self { switches, hosts }
    }
}

struct Graph<'a> {
    snapshot: &'a Snapshot,
    /// One for each cable, in the order of ports.
    neighbours: Vec<Vec<usize>>,
}

impl<'a> Graph<'a> {
    fn of(snapshot: &'a Snapshot) -> Self {
        let both_ways =
            snapshot.cables.iter().map(|it| it.ends).flat_map(|[a, b]| [(a, b), (b, a)]);
        let mut ends: Vec<_> =
            both_ways.map(|(near, far)| (near.node, near.port, far.node)).collect();
        ends.sort_unstable();
        let mut neighbours = vec![Vec::new(); snapshot.nodes.len()];
        ends.into_iter().for_each(|(near, _, far)| neighbours[near].push(far));
        Self { snapshot, neighbours }
    }

    fn is_switch(&self, node: usize) -> bool {
        self.snapshot.nodes[node].is_switch
    }

    /// The switches with hosts, less the spines that have a manager or an aggregation node on them.
    fn leaves(&self) -> Vec<usize> {
        let count = |nodes: &Vec<usize>| nodes.iter().filter(|&&it| !self.is_switch(it)).count();
        let hosts: Vec<_> = self.neighbours.iter().map(count).collect();
        let is_leaf = |&node: &usize| {
            let is_fuller = |&&it: &&usize| self.is_switch(it) && hosts[it] > 2 * hosts[node];
            let mut fuller = self.neighbours[node].iter().filter(is_fuller);
            let first = fuller.next();
            let is_spine =
                hosts[node] <= HOSTS_ON_A_SPINE && fuller.any(|other| Some(other) != first);
            self.is_switch(node) && hosts[node] > 0 && !is_spine
        };
        (0..hosts.len()).filter(is_leaf).collect()
    }

    /// Switches by their distance from a leaf. A part with no leaf starts from any switch.
    fn layers(&self) -> Vec<Vec<usize>> {
        let mut is_seen: Vec<_> = self.snapshot.nodes.iter().map(|node| !node.is_switch).collect();
        let mut see = |node: &usize| !mem::replace(&mut is_seen[*node], true);
        let mut layers: Vec<Vec<_>> = Vec::new();
        let strays = (0..self.neighbours.len()).map(|node| vec![node]);
        for mut front in [self.leaves()].into_iter().chain(strays) {
            for depth in 0.. {
                front.retain(&mut see);
                if front.is_empty() {
                    break;
                }
                layers.resize(layers.len().max(depth + 1), Vec::new());
                layers[depth].extend(&front);
                front = front.iter().flat_map(|&node| &self.neighbours[node]).copied().collect();
            }
        }
        layers
    }

    /// By name, but with the switches of a pod side by side.
    fn order(&self, layers: &mut [Vec<usize>]) {
        for layer in layers.iter_mut() {
            layer.sort_by_cached_key(|&node| natural_key(&self.snapshot.nodes[node].description));
        }
        // Leaves follow their first spine; then each tier follows the one below it.
        let mut places = vec![None; self.neighbours.len()];
        let steps = [(0, 1)].into_iter().chain((1..layers.len()).map(|tier| (tier, tier - 1)));
        for (tier, guide) in steps.filter(|_| layers.len() > 1).collect::<Vec<_>>() {
            layers[guide].iter().enumerate().for_each(|(place, &node)| places[node] = Some(place));
            let first =
                |&node: &usize| self.neighbours[node].iter().filter_map(|&it| places[it]).min();
            layers[tier].sort_by_cached_key(first);
            layers[guide].iter().for_each(|&node| places[node] = None);
        }
    }
}
