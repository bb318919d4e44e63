//! Connects two queue pairs of one process, and sends a message from one to the other.

use std::error::Error;
use std::net::SocketAddr;

use softverbs_cm::{Channel, ConnParam, Id, PortSpace};
use softverbs_device::{Buffer, Cq, Payload, Pd, Qp, QpInit, SendRequest};
use softverbs_proto::qp::{QpCap, QpState, Transport};
use softverbs_proto::region::Access;
use softverbs_proto::work::{Opcode, Status};

const MESSAGE: &[u8] = b"hello";

fn main() -> Result<(), Box<dyn Error>> {
    let events = Channel::new()?;
    let listener = Id::new(&events, PortSpace::Tcp)?;
    listener.bind(SocketAddr::from(([127, 0, 0, 1], 0)).into())?;
    listener.listen(1)?;

    let context = listener.context()?;
    let (pd, cq) = (Pd::new(&context)?, Cq::new(&context, 2, None, 0)?);
    let cap = QpCap { max_send_wr: 1, max_recv_wr: 1, max_recv_sge: 1, ..QpCap::default() };
    let init = QpInit {
        transport: Transport::Rc,
        send_cq: &cq,
        recv_cq: &cq,
        srq: None,
        cap,
        signal_all: false,
    };
    let (sender, receiver) = (Qp::new(&pd, &init)?, Qp::new(&pd, &init)?);
    let describe = |qp: &Qp| ConnParam { qpn: qp.number(), ..ConnParam::default() };
    let start =
        |id: &Id, qp| id.move_qp(qp, QpState::Rtr).and_then(|()| id.move_qp(qp, QpState::Rts));

    // Each step of the connection ends in an event.
    let client = Id::new(&events, PortSpace::Tcp)?;
    client.resolve_address(None, listener.local_address().ok_or("not bound")?)?;
    events.next_event()?;
    client.resolve_route()?;
    events.next_event()?;
    client.connect(&describe(&sender), &[])?;
    let server = events.next_event()?.request.take().ok_or("no request came")?;
    start(&server, &receiver)?;
    server.accept(&describe(&receiver), &[])?;
    events.next_event()?;
    start(&client, &sender)?;
    client.establish()?;

    let buffer = Buffer::new(&pd, MESSAGE.len(), Access::LOCAL_WRITE)?;
    receiver.post_recv(0, &[buffer.sge(0, MESSAGE.len() as u32)])?;
    sender.post_send(&SendRequest::new(Opcode::Send, Payload::Inline(&[MESSAGE])))?;
    while cq.poll(1, |completion| assert_eq!(completion.status, Status::Success))? == 0 {}

    let mut received = [0; MESSAGE.len()];
    buffer.read(0, &mut received);
    println!("{}", received.escape_ascii());
    Ok(())
}
