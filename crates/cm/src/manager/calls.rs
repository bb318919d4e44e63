//! The calls that send a message.

use std::net::SocketAddr;
use std::time::Instant;

use softverbs_os::Errno;
use softverbs_proto::adapter::Adapter;
use softverbs_proto::limits::DEFAULT_PKEY;
use softverbs_proto::qp::Transport;
use softverbs_wire::cm::{IpHeader, Rej, Rep, Req, SidrRep, SidrReq, padded, sidr_status};

use super::Manager;
use super::outgoing::Question;
use crate::agent::Peer;
use crate::channel::Key;
use crate::claim::Target;
use crate::endpoint::{Addresses, Phase};
use crate::error::TOO_LONG;
use crate::{ConnParam, Ece, Error, check_reads};

/// About 4.3 seconds. It and the retries are what Linux asks for.
const RESPONSE_TIMEOUT: u8 = 20;
const MAX_RETRIES: u8 = 15;
/// The most that the three bits of a retry count hold.
const MAX_RETRY_COUNT: u8 = 7;
const ONLY_ACCEPTS: Error = Error::Invalid("an XRC target only accepts connections");

fn check(param: &ConnParam) -> Result<(), Error> {
    check_reads(param.responder_resources.max(param.initiator_depth)).map(drop)
}

impl Manager {
    pub fn connect(&mut self, key: Key, param: &ConnParam, data: &[u8]) -> Result<(), Error> {
        check(param)?;
        let endpoint = self.endpoint(key)?;
        let (transport, starting_psn) = (endpoint.transport, endpoint.psn);
        let Addresses {
            local: Some(local),
            peer: Some(peer),
            adapter: Some(adapter),
            route: Some(route),
            is_routed: true,
        } = endpoint.addresses
        else {
            return Err(Error::WrongState);
        };
        if endpoint.phase != Phase::Resolved {
            return Err(Error::WrongState);
        }
        let service_id = peer.service_id(endpoint.space);
        let header = peer.ip().map(|_| {
            let source = SocketAddr::new(local.host().ip(), local.port());
            IpHeader { source, destination: peer.host().ip() }.encode()
        });
        let data = [header.as_ref().map_or(&[][..], |header| header), data].concat();

        let ip = IpHeader::parse(&data).map(|header| header.destination);
        let target = Target { ip, gid: Some(route.path.remote_gid) };

        let retry_count = param.retry_count.min(MAX_RETRY_COUNT);
        let question = if transport == Transport::Ud {
            let private_data = padded(&data).ok_or(TOO_LONG)?;
            let req = SidrReq { request_id: 0, pkey: DEFAULT_PKEY, service_id, private_data };
            Question::Resolve(req)
        } else {
            let req = Req {
                vendor_id: param.ece.vendor_id,
                service_id,
                ca_guid: adapter.guid(),
                qpn: param.qpn,
                responder_resources: param.responder_resources,
                initiator_depth: param.initiator_depth,
                remote_response_timeout: RESPONSE_TIMEOUT,
                flow_control: param.flow_control,
                starting_psn,
                local_response_timeout: RESPONSE_TIMEOUT,
                retry_count,
                pkey: DEFAULT_PKEY,
                mtu: route.mtu as u8,
                rnr_retry_count: param.rnr_retry_count.min(MAX_RETRY_COUNT),
                max_retries: MAX_RETRIES,
                srq: param.srq,
                private_data: padded(&data).ok_or(TOO_LONG)?,
                ..Req::for_service(transport).ok_or(ONLY_ACCEPTS)?
            };
            Question::Connect { req, ece_options: param.ece.options }
        };
        self.endpoint(key)?.retry_count = retry_count;
        self.silence.begin(peer);
        self.submit(key, service_id, target, question);
        Ok(())
    }

    pub fn accept(&mut self, key: Key, param: &ConnParam, data: &[u8]) -> Result<(), Error> {
        check(param)?;
        let endpoint = self.endpoint(key)?;
        if endpoint.transport == Transport::Ud {
            let rep = SidrRep { qpn: param.qpn, qkey: endpoint.space.qkey(), ..SidrRep::default() };
            return self.answer(key, rep, data);
        }
        let connection = endpoint.connection()?;
        let mut rep = Rep {
            qpn: param.qpn,
            starting_psn: endpoint.psn,
            responder_resources: param.responder_resources,
            initiator_depth: param.initiator_depth,
            flow_control: param.flow_control,
            rnr_retry_count: param.rnr_retry_count.min(MAX_RETRY_COUNT),
            srq: param.srq,
            ca_guid: endpoint.addresses.adapter.map_or(0, Adapter::guid),
            private_data: padded(data).ok_or(TOO_LONG)?,
            ..Rep::default()
        };
        if endpoint.transport == Transport::XrcRecv {
            (rep.xrc_qpn, rep.srq) = (std::mem::take(&mut rep.qpn), true);
        }
        // librdmacm gives up on a reply that has another vendor's options.
        let is_foreign =
            endpoint.agreement.is_some_and(|it| it.param.ece.vendor_id != param.ece.vendor_id)
                && matches!(self.machine.peer(connection), Some(Peer::Host(_)));
        let ece = if is_foreign { Ece::default() } else { param.ece };
        rep.set_vendor_id(ece.vendor_id);
        self.machine.accept(Instant::now(), connection, rep, ece.options)?;
        if let Some(agreement) = &mut self.endpoint(key)?.agreement {
            agreement.param.responder_resources = param.responder_resources;
            agreement.param.initiator_depth = param.initiator_depth;
        }
        Ok(())
    }

    fn answer(&mut self, key: Key, rep: SidrRep, data: &[u8]) -> Result<(), Error> {
        let endpoint = self.endpoint(key)?;
        let connection = endpoint.connection()?;
        let service_id = endpoint.addresses.local.map_or(0, |it| it.service_id(endpoint.space));
        let rep = SidrRep { service_id, private_data: padded(data).ok_or(TOO_LONG)?, ..rep };
        Ok(self.machine.answer(Instant::now(), connection, rep)?)
    }

    pub fn reject(&mut self, key: Key, reason: u16, data: &[u8]) -> Result<(), Error> {
        let endpoint = self.endpoint(key)?;
        if endpoint.transport == Transport::Ud {
            let rep = SidrRep { status: sidr_status::REJECTED, ..SidrRep::default() };
            return self.answer(key, rep, data);
        }
        if endpoint.is_rejected {
            // The peer was faster. No program can prevent that, so it needs no explanation.
            return Err(Errno::INVAL.into());
        }
        let connection = endpoint.connection()?;
        let rej = Rej { reason, private_data: padded(data).ok_or(TOO_LONG)?, ..Rej::default() };
        Ok(self.machine.reject(Instant::now(), connection, rej)?)
    }

    pub fn establish(&mut self, key: Key) -> Result<(), Error> {
        let connection = self.endpoint(key)?.connection()?;
        self.machine.establish(Instant::now(), connection)?;
        self.endpoint(key)?.is_established = true;
        Ok(())
    }

    pub fn notify_established(&mut self, key: Key) -> Result<(), Error> {
        let endpoint = self.endpoint(key)?;
        if endpoint.is_established && !endpoint.is_disconnected {
            return Err(Errno::ISCONN.into());
        }
        let connection = endpoint.connection()?;
        Ok(self.machine.confirm(Instant::now(), connection)?)
    }

    pub fn is_connected(&mut self, key: Key) -> Result<bool, Error> {
        let connection = self.endpoint(key)?.connection()?;
        Ok(self.machine.is_connected(connection))
    }

    pub fn disconnect(&mut self, key: Key) -> Result<(), Error> {
        match self.endpoint_even_if_removed(key)?.phase {
            Phase::Engaged(connection) => self.machine.disconnect(Instant::now(), connection),
            Phase::Listening { .. } | Phase::Waiting => {}
            // Programs disconnect whatever they tear down, so this needs no explanation.
            _ => return Err(Errno::INVAL.into()),
        }
        Ok(())
    }
}
