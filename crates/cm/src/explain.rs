//! Tells the user why an address is refused or a connection is not made.

use std::time::Instant;

use softverbs_device::seam::{Finding, HANG};
use softverbs_os::Errno;
use softverbs_wire::cm::{reason, sidr_status};

use crate::{Address, Error, Event, EventKind};

const TOPIC: &str = "rdma_cm";

pub fn not_local(address: Address) -> Error {
    let cause = format!(
        "{address} is not an address of this host or of an adapter; bind to one that is, or to \
         the wildcard"
    );
    Error::Address(Errno::ADDRNOTAVAIL, cause)
}

/// Adds the facts to a failure to take the port of `address`.
pub fn at_port(address: Address, error: Error) -> Error {
    let Error::System(Errno::ADDRINUSE) = error else { return error };
    let cause = format!(
        "another id on the fabric has the port of {address}; end the other program, which \
         `softverbs status` shows, or keep runs apart with --isolate"
    );
    Error::Address(Errno::ADDRINUSE, cause)
}

/// An id whose other end is `peer` gets `event`.
pub fn event(peer: Address, event: &Event) {
    let finding = |name: &str, why: &str| Finding {
        topic: TOPIC,
        what: format!(
            "connecting with {peer} ended in RDMA_CM_EVENT_{name} (status {})",
            event.status
        ),
        why: why.into(),
    };
    const NOBODY: &str = "nobody listens there; start the server first, with softverbs and on the \
                          same fabric, and check its address, port and port space";
    const DECLINED: &str = "the peer called rdma_reject, destroyed its id, or exited";
    const UNSUPPORTED: u16 = sidr_status::UNSUPPORTED as u16;
    // Programs turn peers away on purpose, so that is told only if this one then fails.
    match (event.kind, u16::try_from(event.status)) {
        (EventKind::Rejected, Ok(code)) => match code {
            reason::INVALID_SERVICE_ID => finding("REJECTED", NOBODY).tell_anywhere(),
            reason::INVALID_TRANSPORT => {
                let why = "the listener's id is for another type of QP; create both alike";
                finding("REJECTED", why).tell_anywhere();
            }
            reason::INVALID_LID => {
                let why = "the listener is on another link layer; give both programs one --link";
                finding("REJECTED", why).tell_anywhere();
            }
            reason::TIMEOUT => finding("REJECTED", "the peer gave up waiting, or exited").hold(),
            reason::CONSUMER | reason::VENDOR_OPTION => finding("REJECTED", DECLINED).hold(),
            _ => finding("REJECTED", "the peer's connection manager refused it").tell_anywhere(),
        },
        (EventKind::Unreachable, Ok(UNSUPPORTED)) => finding("UNREACHABLE", NOBODY).tell_anywhere(),
        (EventKind::Unreachable, Ok(_)) => finding("UNREACHABLE", DECLINED).hold(),
        (EventKind::Unreachable, Err(_)) => {
            let why = "every retry went unanswered; the peer is stopped, cut off, or not handling \
                       its events";
            finding("UNREACHABLE", why).tell_anywhere();
        }
        _ => {}
    }
}

/// The first request since any was answered, and when it will have waited too long.
#[derive(Default)]
pub struct Silence(Option<(Address, Instant)>);

impl Silence {
    pub fn begin(&mut self, peer: Address) {
        self.0.get_or_insert((peer, Instant::now() + HANG));
    }

    pub fn end(&mut self) {
        self.0 = None;
    }

    pub fn due(&self) -> Option<Instant> {
        self.0.map(|(_, due)| due)
    }

    pub fn check(&mut self, now: Instant) {
        if let Some((peer, _)) = self.0.take_if(|(_, due)| *due <= now) {
            let what = format!("rdma_connect to {peer} has had no answer for {HANG:?}");
            let why = "the server is stopped or out of reach, or has yet to take the request with \
                       rdma_get_cm_event and call rdma_accept";
            Finding { topic: TOPIC, what, why: why.into() }.tell_anywhere();
        }
    }
}
