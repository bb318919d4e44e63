//! The commands about devices, with the checks that Linux makes and in its order.

use crate::attribute::{self, Attributes};
use crate::host::{Device, Host, Port};
use crate::ids::command::*;
use crate::ids::*;
use crate::message::Error::{self, *};
use crate::message::{self, HEADER_LEN, LONGEST, Reply};
use crate::resource::{Entry, KINDS, Kind};

/// The attributes of requests that are read here. Each is a number of 32 bits.
const NUMBERS: [u16; 12] = [
    DEV_INDEX,
    PORT_INDEX,
    RES_LQPN,
    RES_PDN,
    RES_CQN,
    RES_MRN,
    RES_CM_IDN,
    RES_CTXN,
    RES_SRQN,
    STAT_MODE,
    STAT_RES,
    STAT_COUNTER_ID,
];

/// The datagrams that answer one from the socket with this port id.
pub fn answer(host: &impl Host, datagram: &[u8], port_id: u32) -> Vec<Vec<u8>> {
    let answer = |request: message::Request<'_>| {
        let (client, command) = (request.kind >> COMMAND_BITS, request.kind % (1 << COMMAND_BITS));
        request.answer(port_id, || match client {
            NLDEV => Query { host, payload: request.payload() }.serve(command, request.is_dump()),
            _ => Err(Invalid),
        })
    };
    message::parse(datagram).flat_map(answer).collect()
}

/// Whether a datagram asks for the name of a device's node, which only rdma-core's own libraries do.
pub fn asks_for_node(datagram: &[u8]) -> bool {
    message::parse(datagram).any(|request| request.kind == NLDEV << COMMAND_BITS | GET_CHARDEV)
}

struct Query<'a, H> {
    host: &'a H,
    payload: &'a [u8],
}

impl<'a, H: Host> Query<'a, H> {
    fn serve(&self, command: u16, is_dump: bool) -> Result<Reply, Error> {
        let is_raw = matches!(command, RES_QP_GET_RAW..=RES_MR_GET_RAW);
        let is_change = matches!(command, SET | NEWLINK | DELLINK | SYS_SET | STAT_SET | STAT_DEL);
        if (is_raw || is_change) && !self.host.is_privileged() {
            return Err(NotPermitted);
        }
        let (devices, kind) = (self.host.devices().iter(), kind_of(command));
        let dump = |parts| Ok(Reply::Dump(parts));
        match (command, is_dump, kind) {
            (GET, true, _) => dump(Ok(devices.map(Device::describe).collect())),
            (RES_GET, true, _) => dump(Ok(devices.map(|it| self.summary(it)).collect())),
            (PORT_GET, true, _) => dump(self.device().map(|device| {
                (1..).zip(&device.ports).map(|port| device.describe_port(port)).collect()
            })),
            (STAT_GET, true, _) => dump(self.all_statistics()),
            (_, true, Some(kind)) => dump(self.resources(kind, |it| self.may_see(it))),
            (_, true, None) => Err(Invalid),
            _ if is_change || command == GET_CHARDEV => Err(Unsupported),
            (_, false, _) => self.single(command).map(Reply::Single),
        }
    }

    fn single(&self, command: u16) -> Result<Attributes, Error> {
        match command {
            GET => Ok(self.device()?.describe()),
            PORT_GET => Ok(self.device()?.describe_port(self.port()?)),
            RES_GET => Ok(self.summary(self.device()?)),
            SYS_GET => {
                // Every network namespace sees the devices, and a fork leaves regions their pages.
                let mut reply = Attributes::default();
                reply.u8(SYS_NETNS_MODE, 1).u8(SYS_COPY_ON_FORK, 1);
                self.number(DEV_INDEX).map(|_| reply)
            }
            STAT_GET => self.statistics(),
            STAT_GET_STATUS => {
                self.counters(|entry, index, _| entry.u32(STAT_HWCOUNTER_INDEX, index))
            }
            _ => self.resource(kind_of(command).ok_or(Invalid)?, |it| self.may_see(it)),
        }
    }

    /// Fails if any number of the request is too short, as Linux does before it reads one.
    fn number(&self, kind: u16) -> Result<Option<u32>, Error> {
        match attribute::parse(self.payload).any(|it| NUMBERS.contains(&it.0) && it.1.len() < 4) {
            true => Err(Invalid),
            false => Ok(attribute::find_u32(self.payload, kind)),
        }
    }

    fn required(&self, kind: u16) -> Result<u32, Error> {
        self.number(kind)?.ok_or(Invalid)
    }

    fn device(&self) -> Result<&'a Device, Error> {
        let (index, mut devices) = (self.required(DEV_INDEX)?, self.host.devices().iter());
        devices.find(|it| u32::from(it.adapter.device_index()) == index).ok_or(Invalid)
    }

    fn port(&self) -> Result<(u32, &'a Port), Error> {
        let number = self.required(PORT_INDEX)?;
        (1..).zip(&self.device()?.ports).find(|it| it.0 == number).ok_or(Invalid)
    }

    /// The port's number, if the request has one.
    fn port_if_any(&self) -> Result<Option<u32>, Error> {
        self.number(PORT_INDEX)?.map(|_| Ok(self.port()?.0)).transpose()
    }

    fn may_see(&self, attribute: u16) -> bool {
        !matches!(attribute, RES_LKEY | RES_RKEY) || self.host.is_privileged()
    }

    fn entries(&self, device: &Device, kind: Kind) -> impl Iterator<Item = &'a Entry> + use<'a, H> {
        let guid = device.adapter.guid();
        self.host.resources().iter().filter(move |entry| entry.is(kind, guid))
    }

    fn summary(&self, device: &Device) -> Attributes {
        let mut reply = device.handle();
        reply.nest(RES_SUMMARY, |table| {
            for kind in KINDS {
                let count = self.entries(device, kind).count() as u64;
                table.nest(RES_SUMMARY_ENTRY, |entry| {
                    entry
                        .text(RES_SUMMARY_ENTRY_NAME, kind.name)
                        .u64(RES_SUMMARY_ENTRY_CURR, count);
                });
            }
        });
        reply
    }

    fn resource(&self, kind: Kind, is_wanted: impl Fn(u16) -> bool) -> Result<Attributes, Error> {
        let (id, device, port) = (self.required(kind.id)?, self.device()?, self.port_if_any()?);
        if port.is_some() != kind.belongs_to_port {
            return Err(Invalid);
        }
        let entry = self.entries(device, kind).find(|it| it.number(kind.id) == Some(id));
        let entry = entry.ok_or(NotFound)?;
        if entry.number(PORT_INDEX) != port {
            return Err(TryAgain);
        }
        let mut reply = device.handle();
        entry.write(&mut reply, is_wanted);
        Ok(reply)
    }

    /// As many messages as they take, each with a part of the table.
    fn resources(
        &self,
        kind: Kind,
        is_wanted: impl Fn(u16) -> bool,
    ) -> Result<Vec<Attributes>, Error> {
        let (device, port) = (self.device()?, self.port_if_any()?.filter(|_| kind.belongs_to_port));
        let room = LONGEST - HEADER_LEN - device.handle().nest(kind.table, |_| {}).0.len();
        let mut tables: Vec<Vec<u8>> = Vec::new();
        let is_on_port = |entry: &&Entry| port.is_none() || entry.number(PORT_INDEX) == port;
        for entry in self.entries(device, kind).filter(is_on_port) {
            let mut written = Attributes::default();
            written.nest(kind.table + 1, |to| entry.write(to, &is_wanted));
            match tables.last_mut().filter(|table| table.len() + written.0.len() <= room) {
                Some(table) => table.extend(written.0),
                None => tables.push(written.0),
            }
        }
        Ok(tables.iter().map(|table| device.handle().bytes(kind.table, table).clone()).collect())
    }

    /// Without a kind of resource, the port's counters. No QP has counters of its own.
    fn statistics(&self) -> Result<Attributes, Error> {
        const NO_AUTOMATIC_BINDING: u8 = 0;
        match self.number(STAT_RES)?.map(u16::try_from) {
            None => self.counters(|entry, _, value| entry.u64(STAT_HWCOUNTER_ENTRY_VALUE, value)),
            Some(Ok(RES_QP)) if self.number(STAT_COUNTER_ID)?.is_some() => {
                self.port().and(Err(NotFound))
            }
            Some(Ok(RES_QP)) => {
                self.required(STAT_MODE)?;
                let mut reply = self.device()?.port_handle(self.port()?.0);
                reply.u32(STAT_MODE, NO_AUTOMATIC_BINDING);
                Ok(reply)
            }
            Some(Ok(RES_MR)) => self.resource(kind_of(RES_MR_GET).ok_or(Invalid)?, is_mr_number),
            Some(_) => Err(Invalid),
        }
    }

    fn all_statistics(&self) -> Result<Vec<Attributes>, Error> {
        match self.required(STAT_RES)?.try_into() {
            Ok(RES_QP) => self.device().and(self.port_if_any()).map(|_| Vec::new()),
            Ok(RES_MR) => self.resources(kind_of(RES_MR_GET).ok_or(Invalid)?, is_mr_number),
            _ => Err(Invalid),
        }
    }

    /// The port's counters, each with its name and what `detail` makes of its index and its value.
    fn counters(
        &self,
        detail: fn(&mut Attributes, u32, u64) -> &mut Attributes,
    ) -> Result<Attributes, Error> {
        let (number, port) = self.port()?;
        if port.counters.is_empty() {
            return Err(Invalid);
        }
        let mut reply = self.device()?.port_handle(number);
        reply.nest(STAT_HWCOUNTERS, |table| {
            for (index, &(name, value)) in (0..).zip(&port.counters) {
                table.nest(STAT_HWCOUNTER_ENTRY, |entry| {
                    detail(entry.text(STAT_HWCOUNTER_ENTRY_NAME, name), index, value);
                });
            }
        });
        Ok(reply)
    }
}

fn kind_of(command: u16) -> Option<Kind> {
    KINDS.into_iter().find(|kind| kind.command == command)
}

/// All that the statistics of a region have, unless its driver adds some.
fn is_mr_number(attribute: u16) -> bool {
    attribute == RES_MRN
}
