//! The connection manager's messages, against Soft-RoCE's.

mod common;

use std::net::IpAddr;
use std::time::Instant;

use softverbs_proto::ids::{Psn, Qpn};
use softverbs_wire::cm::*;
use softverbs_wire::mad::Mad;
use softverbs_wire::packet::Packet;

fn mads(capture: &str) -> Vec<Mad> {
    let frames = common::frames(capture);
    assert!(frames.iter().all(|it| it.envelope.verify(it.id, &it.datagram).is_some()));
    let packets = frames.iter().map(|frame| Packet::parse(&frame.datagram).unwrap());
    packets.filter_map(|packet| packet.payload.try_into().ok()).collect()
}

fn messages<const N: usize>(capture: &str) -> [Message; N] {
    let messages: Vec<_> = mads(capture).iter().map(|mad| Message::parse(mad).unwrap()).collect();
    messages.try_into().unwrap()
}

fn ip(text: &str) -> IpAddr {
    text.parse().unwrap()
}

#[test]
fn every_captured_message_encodes_alike() {
    let mads = mads("cm-");
    assert_eq!(mads.len(), 14);
    for mad in mads {
        assert_eq!(Message::parse(&mad).unwrap().encode(), mad);
    }
}

#[test]
fn a_connection_has_the_fields_that_tshark_shows() {
    let [Body::Req(req), Body::Rep(rep), Body::Rtu(rtu), Body::Dreq(dreq), Body::Drep(drep)] =
        messages("cm-rping.").map(|message| message.body)
    else {
        panic!("not a whole connection");
    };
    assert_eq!((req.local_id, req.service_id), (0x9fac_cd00, 0x0106_1c06));
    assert_eq!((req.qpn, req.starting_psn), (Qpn::new(0x1f), Psn::new(0x4b_a511)));
    assert_eq!((req.responder_resources, req.initiator_depth, req.mtu), (1, 1, 5));
    assert_eq!((req.retry_count, req.rnr_retry_count, req.max_retries), (7, 7, 15));
    assert_eq!((req.local_response_timeout, req.remote_response_timeout), (20, 20));
    let path = req.path;
    assert_eq!((path.local_gid.ip(), path.remote_gid.ip()), (ip("10.77.0.2"), ip("10.77.0.3")));
    assert_eq!((path.local_lid, path.hop_limit, path.ack_timeout), (PERMISSIVE_LID, 64, 17));

    assert_eq!((rep.remote_id, rep.ca_guid), (req.local_id, 0x5054_00ff_fe12_3457));
    assert_eq!((rep.starting_psn, rep.target_ack_delay), (Psn::new(0xae_cefc), 15));
    assert_eq!(rtu, Confirmation { local_id: req.local_id, remote_id: rep.local_id });
    assert_eq!((dreq.remote_qpn, drep.local_id), (rep.qpn, rep.local_id));
}

#[test]
fn the_ip_header_has_both_versions() {
    for (capture, source, destination) in
        [("cm-rping.", "10.77.0.2", "10.77.0.3"), ("cm-rping-ipv6", "fd77::2", "fd77::3")]
    {
        let Body::Req(req) = messages::<5>(capture)[0].body else { panic!("not a REQ") };
        let header = IpHeader::parse(&req.private_data).unwrap();
        assert_eq!((header.source.ip(), header.destination), (ip(source), ip(destination)));
        assert_eq!(header.encode(), req.private_data[..IP_HEADER_LEN]);
    }
    assert_eq!(IpHeader::parse(&[0; IP_HEADER_LEN]), None);
}

#[test]
fn refusals_and_datagram_services_are_read() {
    let Body::Rej(rej) = messages::<2>("cm-reject")[1].body else { panic!("not a REJ") };
    assert_eq!((rej.local_id, rej.reason), (0, reason::INVALID_SERVICE_ID));

    let [Body::SidrReq(req), Body::SidrRep(rep)] = messages("cm-sidr").map(|it| it.body) else {
        panic!("not a SIDR exchange");
    };
    assert_eq!((req.service_id >> 16, rep.request_id), (0x0111, req.request_id));
    assert_eq!((rep.status, rep.qkey), (sidr_status::VALID, 0x0123_4567));
}

#[test]
fn other_classes_and_attributes_are_refused() {
    let parse_with = |at: usize, byte| {
        let mut mad = mads("cm-reject")[0];
        mad[at] = byte;
        Message::parse(&mad)
    };
    assert_eq!(parse_with(1, 3), Err(ParseError::Class));
    assert_eq!(parse_with(17, 0x19), Err(ParseError::Attribute(0x19)));
}

#[test]
fn the_machine_answers_a_client_as_linux_did() {
    let [req, rep, rtu, dreq, drep] = messages("cm-rping.");
    let Body::Rep(body) = rep.body else { panic!("not a REP") };
    let (now, id) = (Instant::now(), body.local_id);
    let mut server = Machine::new(id - 1);

    server.handle_message(now, (), &req);
    server.accept(now, id, Rep { local_id: 0, remote_id: 0, ..body }, 0).unwrap();
    server.handle_message(now, (), &rtu);
    server.handle_message(now, (), &dreq);
    server.disconnect(now, id);

    let sent: Vec<_> = std::iter::from_fn(|| server.poll_transmit()).collect();
    assert_eq!(sent, [((), rep), ((), drep)]);
}
