//! MTUs, rates and lifetimes, which a query bounds with a selector (IBA 15.2.5.16).

use softverbs_proto::address::Architecture;

use softverbs_proto::pacing::RATES;

use super::query::Query;

const EXACTLY: u8 = 2;

/// The codes that a path with links of `megabits` can run at, fastest first.
pub(super) fn rates_within(architecture: Architecture, megabits: u32) -> impl Iterator<Item = u8> {
    // Omni-Path's tools know no code beyond that of 300 Gb/s, and take that of 56 to mean 50.
    let (last_code, megabits) = match architecture {
        Architecture::InfiniBand => (u8::MAX, megabits),
        Architecture::OmniPath => (18, if megabits == 50_000 { 56_000 } else { megabits }),
    };
    let rates =
        RATES.iter().rev().filter(move |&&(code, rate)| rate <= megabits && code <= last_code);
    rates.map(|&(code, _)| code)
}

/// A byte that holds a selector and a value.
#[derive(Clone, Copy)]
pub(super) struct Bound {
    byte: Option<u8>,
    is_rate: bool,
}

/// `component` is the selector's, which the value's follows.
pub(super) fn bound(query: &mut Query<'_>, component: u32, at: usize, is_rate: bool) -> Bound {
    let (has_selector, byte) = (query.take(component), query.template[at]);
    let byte = if has_selector { byte } else { EXACTLY << 6 | byte & 0x3f };
    Bound { byte: query.take(component + 1).then_some(byte), is_rate }
}

impl Bound {
    fn magnitude(self, code: u8) -> u32 {
        let rate = || RATES.iter().find(|rate| rate.0 == code).map_or(0, |rate| rate.1);
        if self.is_rate { rate() } else { code.into() }
    }

    /// The first of the possible codes that will do, as a response gives it.
    pub fn choose(self, codes: impl IntoIterator<Item = u8>) -> Option<u8> {
        let allows = |byte: u8, code| {
            let order = self.magnitude(code).cmp(&self.magnitude(byte & 0x3f));
            [order.is_gt(), order.is_lt(), order.is_eq(), true][usize::from(byte >> 6)]
        };
        let mut codes = codes.into_iter().map(|code| code & 0x3f);
        let code = codes.find(|&code| self.byte.is_none_or(|byte| allows(byte, code)))?;
        Some(EXACTLY << 6 | code)
    }
}
