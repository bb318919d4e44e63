//! The softverbs adapter.
//!
//! Start from [`Device::list`]. Dropping an object destroys it; one that others still use lives on
//! until they are gone, and `check_unused` tells beforehand. Objects do not survive `fork`: in the
//! child their calls fail with [`Error::Inherited`], and dropping them does nothing.
//!
//! Each module imports only from those below it:
//!
//! - `verbs` has the objects that callers hold.
//! - `runtime` finds what has arrived and acts on it, when a program polls or on its own thread.
//! - [`status`] reports on a process.
//! - `qp` has the inside of a queue pair, and runs the engine's requester on it.
//! - `xrc` has the domains and target QPs that processes share.
//! - `carrier` moves requests and responses, through shared memory or as RoCEv2 packets.
//! - `responder` runs the engine's responder on a QP's shared record.
//! - `process` has the tables, the memory and the completion queues of this process.
//! - `events` has the queues behind event descriptors.
//!
//! # Lock order
//!
//! A thread that holds one of these locks waits only for those further down.
//!
//! 1. The list of running runtimes, a context's handles, and a region's registration.
//! 2. The UDP port's receive buffers, or the turn to let go of what `--chaos` holds. A lane's worker
//!    comes before them, but pollers only try it.
//! 3. The reader of a link's responses.
//! 4. A QP; or the connections that other hosts have with DC, SRD and XRC targets; or the standby.
//! 5. The table of windows, and the peers' sockets.
//! 6. The producer of a link, or an outbox. Deregistration waits for these and for the readers.
//! 7. Locks in shared memory: a link's, an access slot, a QP's record, and an atomic's. Their holder
//!    may be a stopped process, so they are only tried. `carrier::quiesce` alone waits for them.
//! 8. A tag list, the mailbox's collector, the scheduler of `--chaos`, a CQ, and then the poster of
//!    a receive queue.
//! 9. Timers, event queues, counters, logs and the audit of `--strict`, which take no other lock.

mod carrier;
mod events;
mod process;
mod qp;
mod responder;
mod runtime;
pub mod status;
mod verbs;
mod xrc;

pub use carrier::udp::LauncherStandby;
pub use events::Listener;
pub use process::counters::Counted;
pub use process::cq::{CqRing, Origin};
pub use process::doorbells::{Doorbells, ReceiveQueueId};
pub use qp::{Address, Datagram, SendRequest};
pub use softverbs_observe::Error;
pub use softverbs_os::fabric::Want;
pub use softverbs_proto::attributes::{DeviceAttr, PortAttr};
pub use softverbs_proto::work::Payload;
pub use verbs::ah::{Ah, reply_address};
pub use verbs::allocation::Allocation;
pub use verbs::buffer::Buffer;
pub use verbs::channel::Channel;
pub use verbs::context::{AsyncEvent, Context, Device, GidEntry};
pub use verbs::counter::{Count, Counter};
pub use verbs::cq::{Cq, CqOptions};
pub use verbs::direct::{
    DirectAccess, DirectBatch, DirectCompleter, DirectReceiver, DirectSender, DoorbellWatch,
    Unowned,
};
pub use verbs::dm::Dm;
pub use verbs::dmabuf::register_dmabuf;
pub use verbs::fabric::FabricView;
pub use verbs::failure_cause::FailureCause;
pub use verbs::flow::Flow;
pub use verbs::handles::{Handle, Importable};
pub use verbs::indirect::IndirectMr;
pub use verbs::mr::{Mr, MrChange};
pub use verbs::mw::Mw;
pub use verbs::paging::{Advice, advise};
pub use verbs::pd::{Pd, Td};
pub use verbs::qp::{Qp, QpInit};
pub use verbs::send_batch::SendBatch;
pub use verbs::srq::{Srq, SrqAttr};
pub use verbs::tags::{TagOperation, TagRequest};
pub use verbs::wq::{IndirectionTable, Wq, WqState};
pub use verbs::xrc::Xrcd;
