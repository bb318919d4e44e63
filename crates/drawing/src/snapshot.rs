//! What is drawn: the nodes and cables of a subnet.

/// A subnet at one moment.
#[derive(Clone, Debug, Default)]
pub struct Snapshot {
    pub title: String,
    pub nodes: Vec<Node>,
    pub cables: Vec<Cable>,
}

#[derive(Clone, Debug)]
pub struct Node {
    pub description: String,
    pub guid: u64,
    pub is_switch: bool,
}

#[derive(Clone, Debug)]
pub struct Cable {
    pub ends: [End; 2],
    /// Such as `4xEDR`.
    pub rate: String,
    pub is_up: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct End {
    /// An index into [`Snapshot::nodes`].
    pub node: usize,
    pub port: u8,
    pub bytes_sent: u64,
    /// The part of the time for which it sends now, if its link has a rate.
    pub load: f64,
}

impl Node {
    pub(crate) fn name(&self) -> String {
        match self.description.trim() {
            "" => format!("{:#018x}", self.guid),
            _ => self.description.clone(),
        }
    }
}

impl Cable {
    /// That of its busier direction.
    pub(crate) fn load(&self) -> f64 {
        self.ends[0].load.max(self.ends[1].load)
    }

    /// In both directions.
    pub(crate) fn bytes(&self) -> u64 {
        self.ends[0].bytes_sent.saturating_add(self.ends[1].bytes_sent)
    }
}
