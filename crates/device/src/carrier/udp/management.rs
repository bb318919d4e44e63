//! Gives a process's [standby](super::standby) its packets, and sends those that it makes.

use std::convert::Infallible;
use std::time::Duration;

use softverbs_os::mapping::to_vec;
use softverbs_os::udp::Marks;
use softverbs_proto::ids::{Gid, Psn};
use softverbs_wire::capture::exchange::management;
use softverbs_wire::mad::{Mad, QP1};

use super::inbox::Incoming;
use super::outbox::{Destination, Outbox};
use super::port::Port;
use super::standby;
use crate::process::Process;

/// For the progress thread. Returns how long that may sleep.
pub fn stand_by(process: &Process, udp: &Port) -> Option<Duration> {
    let (port, poller) = (udp.port.load(), &process.progress.poller);
    let send = |host, mad: &Mad| send(process, udp, host, mad);
    udp.standby.lock().as_mut()?.work(&process.fabric, port.as_deref()?, poller, send)
}

/// For a packet to a QP that this process lacks. Returns whether it was a message with an answer.
#[cold]
pub fn answer(process: &Process, udp: &Port, packet: &Incoming<'_>) -> bool {
    let is_heard = packet.headers.bth.dest_qpn == QP1 && !process.outages.port_is_down(0);
    let answer = || {
        standby::answer(&process.fabric, udp.address.ip(), &packet.headers, &to_vec(packet.payload))
    };
    is_heard.then(answer).flatten().inspect(|mad| send(process, udp, packet.source, mad)).is_some()
}

fn send(process: &Process, udp: &Port, host: Gid, mad: &Mad) {
    let to = Destination { host, qpn: QP1, marks: Marks::default() };
    let fill = |payload: &mut [u8]| {
        payload.copy_from_slice(mad);
        Ok::<_, Infallible>(())
    };
    let headers = management(mad, Psn::default()).headers;
    let Ok(()) = Outbox::new(process, udp, to).push(&headers, mad.len(), fill);
}
