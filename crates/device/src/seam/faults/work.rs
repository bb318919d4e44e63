//! What rules do to work requests.

use std::time::Duration;

use softverbs_fault::{Action, Event, Subject, status_name};
use softverbs_os::clock;
use softverbs_proto::ids::{Key, Qpn};
use softverbs_proto::qp::Transport;
use softverbs_proto::work::{Opcode, Sge, Status};

use super::Faults;
use super::book::Strike;
use crate::Error;

/// What is in store for a request.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Fate {
    /// By [`clock::uptime`].
    held_until: Option<Duration>,
    failure: Option<(Strike, Status)>,
    /// With the number of times that it has been lost.
    loss: Option<(Strike, u32)>,
}

/// Why a request does not get through just now.
#[derive(Clone, Copy)]
pub enum Obstacle {
    Failure(Status),
    /// The responder reports the gap before a later request, but only the first time.
    Loss {
        is_first: bool,
    },
}

impl Fate {
    /// How much longer it must wait.
    pub fn delay(&self) -> Option<Duration> {
        Some(self.held_until?.saturating_sub(clock::uptime())).filter(|left| !left.is_zero())
    }

    pub fn failure(&self) -> Option<Status> {
        self.failure.map(|(_, status)| status)
    }

    /// Whether [`Faults::meet`] may find anything.
    pub fn has_obstacle(&self) -> bool {
        self.failure.is_some() || self.loss.is_some()
    }
}

impl Faults {
    /// Whether the posting of one work request through the call `name` is refused.
    pub fn check_post(&self, name: &'static str, subject: Subject) -> Result<(), Error> {
        self.book.open().check_call(name, subject).map_err(Error::Injected)
    }

    /// Decides on a request that has been posted. Delays add up; otherwise the first rule wins.
    pub fn judge(&self, opcode: Opcode, transport: Transport, subject: Subject) -> Option<Fate> {
        let (mut pages, mut fate) = (self.book.open(), Fate::default());
        for (at, strike) in pages.judge(Event::Request(opcode, transport), subject) {
            match pages.entries()[at].listed.rule.action {
                Action::Error(status) => _ = fate.failure.get_or_insert((strike, status)),
                Action::Drop => _ = fate.loss.get_or_insert((strike, 0)),
                Action::Delay(time) => {
                    *fate.held_until.get_or_insert_with(clock::uptime) += time;
                    let qpn = subject.qpn.unwrap_or_default();
                    pages.fire(at, format_args!("a request of QP {qpn} is held for {time:?}"));
                }
                _ => {}
            }
        }
        (fate != Fate::default()).then_some(fate)
    }

    /// The request is about to be sent, for the first time or again. `None` lets it go.
    pub fn meet(&self, fate: &mut Fate, qpn: Qpn, wr_id: u64) -> Option<Obstacle> {
        let mut pages = self.book.open();
        let request = format_args!("request {wr_id:#x} of QP {qpn}");
        if let Some((strike, status)) = fate.failure.take()
            && let Some(at) = pages.find(strike)
        {
            pages.fire(at, format_args!("{request} fails with {}", status_name(status)));
            return Some(Obstacle::Failure(status));
        }
        let (strike, times) = fate.loss.take()?;
        let is_first = times == 0;
        let at = if is_first { pages.find(strike) } else { pages.find_again(strike, times) }?;
        pages.fire(at, format_args!("{request} is lost"));
        fate.loss = Some((strike, times.saturating_add(1)));
        Some(Obstacle::Loss { is_first })
    }

    /// Posts a receive, to a QP of the kind `transport` or to an SRQ. One that is to fail gets
    /// buffers that are of no use, so that both ends see all that they would of a real mistake.
    #[cold]
    pub fn post_receive(
        &self,
        transport: Option<Transport>,
        subject: Subject,
        (wr_id, sges): (u64, &[Sge]),
        post: impl FnOnce(&[Sge]) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let mut pages = self.book.open();
        let name = if transport.is_some() { "ibv_post_recv" } else { "ibv_post_srq_recv" };
        pages.check_call(name, subject).map_err(Error::Injected)?;
        let mut sges = sges.to_vec();
        if let Some(&(at, _)) = pages.judge(Event::Receive(transport), subject).first()
            && let Action::Error(status) = pages.entries()[at].listed.rule.action
        {
            let is_short = status == Status::LocalLengthError;
            let spoilt = if is_short { "has no room" } else { "has a wrong lkey" };
            pages.fire(at, format_args!("receive {wr_id:#x} {spoilt}"));
            for sge in &mut sges {
                *sge =
                    if is_short { Sge { length: 0, ..*sge } } else { Sge { lkey: Key(0), ..*sge } };
            }
        }
        drop(pages);
        post(&sges)
    }
}
