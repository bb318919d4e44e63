//! What a rule is matched against: a process, and a call or an operation in it.

use softverbs_proto::ids::Qpn;
use softverbs_proto::profile::DeviceName;
use softverbs_proto::qp::Transport;
use softverbs_proto::work::Opcode;

/// The process that asks.
#[derive(Clone, Debug, Default)]
pub struct Process {
    pub id: u32,
    /// The ids of the launchers, shells and other programs that have started it and use no adapter
    /// themselves. A user who starts one of those in the background knows only its id.
    pub wrappers: Vec<u32>,
    /// The paths that its program goes by, and those of the scripts that it or a wrapper runs.
    pub names: Vec<String>,
}

/// What a call or an operation acts on, as far as it has an adapter and a QP.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Subject {
    pub device: Option<DeviceName>,
    pub qpn: Option<Qpn>,
}

/// Something that a program does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    Call(&'static str),
    Request(Opcode, Transport),
    /// The posting of a receive, to a QP of this kind or to an SRQ.
    Receive(Option<Transport>),
}
