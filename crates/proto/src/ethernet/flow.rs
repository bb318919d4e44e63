//! A flow steering rule, as `ibv_create_flow` describes it.

use super::frame::{Field, Fields, Layers};

/// Why a rule is refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the specs contradict each other, as when ether_type is not that of the IP spec")]
pub struct Contradiction;

/// The frames whose fields have these values in the bits of the mask. The default has all frames.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Pattern {
    /// It has no bit outside the mask, so that equal patterns compare equal.
    pub(super) value: Fields,
    pub(super) mask: Fields,
}

impl Pattern {
    /// Narrows the pattern. `value` and `mask` are of one length, for which the field has room.
    pub fn require(
        &mut self,
        field: Field,
        value: &[u8],
        mask: &[u8],
    ) -> Result<(), Contradiction> {
        let mut more = Self::default();
        more.value.set(field, value);
        more.mask.set(field, mask);
        for at in 0..self.mask.0.len() {
            let (value, mask) = (more.value.0[at] & more.mask.0[at], more.mask.0[at]);
            if (self.value.0[at] ^ value) & self.mask.0[at] & mask != 0 {
                return Err(Contradiction);
            }
            self.value.0[at] |= value;
            self.mask.0[at] |= mask;
        }
        // A field that the frame lacks reads as zero, which must not count as a match.
        let layer = match field {
            _ if mask.iter().all(|&byte| byte == 0) => return Ok(()),
            Field::Vlan => Layers::VLAN,
            Field::SourcePort | Field::DestinationPort => Layers::PORTS,
            _ => return Ok(()),
        };
        self.require_layer(layer)
    }

    /// Narrows it to IP packets of this type.
    pub fn require_ip(&mut self, ether_type: u16) -> Result<(), Contradiction> {
        self.require(Field::EtherType, &ether_type.to_be_bytes(), &[!0; 2])?;
        self.require_layer(Layers::IP)
    }

    fn require_layer(&mut self, layer: Layers) -> Result<(), Contradiction> {
        self.require(Field::Layers, &[layer.bits()], &[layer.bits()])
    }

    pub fn matches(&self, fields: &Fields) -> bool {
        let bytes = fields.0.iter().zip(&self.mask.0).zip(&self.value.0);
        // Without an early exit, this compiles to a few vector instructions.
        bytes.fold(0, |wrong, ((byte, mask), value)| wrong | (byte & mask) ^ value) == 0
    }
}

numbered! {
    #[derive(Default)]
    pub enum RuleKind {
        #[default]
        Normal = 0,
        /// It takes the frames that no normal rule has trapped.
        AllDefault = 1,
        /// It takes those of them that are for a group.
        MulticastDefault = 2,
        /// It gets a copy of every frame.
        Sniffer = 3,
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Rule {
    pub kind: RuleKind,
    /// The lowest number goes first. This and the rest count only in a normal rule.
    pub priority: u16,
    /// A frame that it takes goes on to the later rules too.
    pub dont_trap: bool,
    pub pattern: Pattern,
    /// What the completions of its frames show.
    pub tag: u32,
    /// Its frames go to no QP.
    pub drops: bool,
}

impl Rule {
    /// The same without what its kind has no use for.
    #[must_use]
    pub fn effective(self) -> Self {
        if self.kind == RuleKind::Normal {
            self
        } else {
            Self { kind: self.kind, ..Self::default() }
        }
    }

    pub fn matches(&self, fields: &Fields) -> bool {
        match self.kind {
            RuleKind::Normal => self.pattern.matches(fields),
            RuleKind::MulticastDefault => fields.get(Field::DestinationMac)[0] & 1 != 0,
            RuleKind::AllDefault | RuleKind::Sniffer => true,
        }
    }

    /// Whether later rules lose the frames that it takes.
    pub(super) fn traps(&self) -> bool {
        self.kind == RuleKind::Normal && !self.dont_trap
    }

    /// Rules are tried in the order of this. Within a priority, those that trap come last.
    pub(super) fn rank(&self) -> u32 {
        match self.kind {
            RuleKind::Sniffer => 0,
            RuleKind::Normal => 1 + 2 * u32::from(self.priority) + u32::from(self.traps()),
            RuleKind::AllDefault | RuleKind::MulticastDefault => u32::MAX,
        }
    }
}
