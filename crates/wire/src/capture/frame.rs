//! What a link puts around a packet: a local route header (IBA 7.7), or Ethernet, IP and UDP.

use softverbs_proto::adapter::Adapter;
use softverbs_proto::address::{AddressVector, LinkLayer};
use softverbs_proto::grh::{GRH_LEN, Grh, IPV4_LEN, checksum};
use softverbs_proto::ids::{Gid, Lid, Qpn};

use crate::layout::{Field, layouts};
use crate::packet::{Envelope, Packet, UDP_PORT};

const LRH_LEN: usize = 8;
const VCRC_LEN: usize = 2;
const UDP_LEN: usize = 8;

layouts! {
    struct Lrh {
        sl: u8 = (1, 0, 4),
        next_header: u8 = (1, 6, 2),
        dlid: Lid = (2, 0, 16),
        words: u16 = (4, 5, 11),
        slid: Lid = (6, 0, 16),
    }
}

/// The addresses that a packet travels by.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Path {
    pub slid: Lid,
    pub dlid: Lid,
    pub sl: u8,
    pub grh: Option<Grh>,
    /// RoCE makes its UDP source port of this, unless there is a flow label.
    pub flow: u32,
}

impl Path {
    /// That of the packets which `adapter` sends by `address`, between these QPs.
    pub fn new(adapter: Adapter, address: &AddressVector, [from, to]: [Qpn; 2]) -> Self {
        let (grh, flow) = (adapter.grh(address), from.get().wrapping_mul(to.get()));
        Self { slid: adapter.lid(), dlid: address.dlid, sl: address.sl, grh, flow }
    }

    #[must_use]
    pub fn reversed(self) -> Self {
        let grh = self.grh.map(|grh| Grh { sgid: grh.dgid, dgid: grh.sgid, ..grh });
        Self { slid: self.dlid, dlid: self.slid, grh, ..self }
    }

    pub(super) fn frame(&self, link: LinkLayer, packet: &Packet<'_>) -> Vec<u8> {
        match link {
            LinkLayer::InfiniBand => self.infiniband(packet),
            LinkLayer::Ethernet => self.roce(packet),
        }
    }

    /// Both CRCs stay zero, as no dissector checks them.
    fn infiniband(&self, Packet { headers, payload }: &Packet<'_>) -> Vec<u8> {
        const LOCAL: u8 = 2;
        const GLOBAL: u8 = 3;
        let (Self { slid, dlid, sl, grh, .. }, len) = (*self, headers.datagram_len(payload.len()));
        let mut frame = vec![0; LRH_LEN];
        frame.extend(grh.iter().flat_map(|grh| grh.around(LinkLayer::InfiniBand, len as u16, 0)));
        let (start, next_header) = (frame.len(), if grh.is_some() { GLOBAL } else { LOCAL });
        let words = ((start + len) / 4) as u16;
        Lrh { sl, next_header, dlid, words, slid }.write(&mut frame, 0, 8 * LRH_LEN);
        frame.resize(start + len + VCRC_LEN, 0);
        headers.frame(payload.len(), &mut frame[start..start + len]).copy_from_slice(payload);
        frame
    }

    fn roce(&self, packet: &Packet<'_>) -> Vec<u8> {
        let (grh, mut datagram) = (self.network_header(), Vec::new());
        let flow = if grh.flow_label == 0 { self.flow } else { grh.flow_label };
        let source_port = 0xc000 | (flow ^ flow >> 14) as u16;
        let envelope = Envelope { source: grh.sgid, destination: grh.dgid, source_port };
        packet.encode(&envelope, 0, &mut datagram);
        ethernet(&grh, source_port, 0, &datagram)
    }

    /// A process with InfiniBand ports may send to one whose capture is of Ethernet.
    fn network_header(&self) -> Grh {
        let [sgid, dgid] = [self.slid, self.dlid].map(|lid| Gid::link_local(lid.0.into()));
        self.grh.unwrap_or(Grh { sgid, dgid, traffic_class: 0, flow_label: 0, hop_limit: 1 })
    }
}

/// The frame of a UDP datagram to RoCE's port, with the IPv4 identification `id`.
pub(super) fn ethernet(grh: &Grh, source_port: u16, id: u16, datagram: &[u8]) -> Vec<u8> {
    const IPV4: u16 = 0x0800;
    const IPV6: u16 = 0x86dd;
    const UDP: u16 = 17;
    let is_ipv4 = grh.ipv4(LinkLayer::Ethernet).is_some();
    let ip = grh.around(LinkLayer::Ethernet, datagram.len() as u16, id);
    let (kind, ip) = if is_ipv4 { (IPV4, &ip[GRH_LEN - IPV4_LEN..]) } else { (IPV6, &ip[..]) };
    let len = (UDP_LEN + datagram.len()) as u16;
    let mut udp = [source_port, UDP_PORT, len, 0].map(u16::to_be_bytes);
    // Adapters leave it zero, but over IPv6 Wireshark would mark each packet for that.
    if !is_ipv4 {
        let rest = [len, UDP].map(u16::to_be_bytes);
        let covered = [&ip[8..], rest.as_flattened(), udp.as_flattened(), datagram, &[0]].concat();
        udp[3] = Some(checksum(&covered)).filter(|&sum| sum != 0).unwrap_or(!0).to_be_bytes();
    }
    let (to, from) = (mac(grh.dgid), mac(grh.sgid));
    [&to, &from, &kind.to_be_bytes()[..], ip, udp.as_flattened(), datagram].concat()
}

/// A locally administered address that ends as the GID does, or a group's own.
fn mac(gid: Gid) -> [u8; 6] {
    let [.., a, b, c, d] = gid.0;
    match (gid.is_multicast(), gid.ip().is_ipv4()) {
        (false, _) => [0x02, 0, a, b, c, d],
        (true, true) => [0x01, 0, 0x5e, b & 0x7f, c, d],
        (true, false) => [0x33, 0x33, a, b, c, d],
    }
}
