//! Which process has which port of the connection manager.
//!
//! The file is sparse. It is a stack of planes, each with a record for every port, so a port has as
//! many holders as it needs. A record names its owner by a random number, and counts while the byte
//! at that offset is locked. One lock for each process keeps the kernel's list of them short.

use std::net::IpAddr;
use std::time::{Duration, Instant};

use rustix::io::{Errno, Result};
use softverbs_proto::ids::Qpn;

use super::table::{Hold, Table};
use crate::dirs::PrivateDir;

/// The ports of all port spaces together.
const PORTS: u64 = 4 << 16;
/// The owner, its agent's QP number and the terms.
const RECORD: usize = 8 + 4 + size_of::<Terms>();
/// An owner of zero ends a port's records. This one marks a record that can be used again.
const VACANT: u64 = 1;
/// Owners' bytes lie far beyond the records.
const FIRST_OWNER: u64 = 1 << 62;

/// Under `--wire`, each agent holds this port. It is a port zero, which nobody can bind.
pub const EVERY_AGENT: u32 = 0;

/// On what terms a port is held. They mean nothing here.
pub type Terms = [u8; 22];

/// One of a port's records.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place(u64);

pub struct Ports {
    file: Table,
    owner: u64,
    agent: Qpn,
}

impl Ports {
    pub(super) fn open(dir: &PrivateDir, agent: Qpn, wire: Option<IpAddr>) -> Result<Self> {
        let name = wire.map_or("ports".into(), |address| format!("ports-{address}"));
        let (file, owner) = (Table::open_named(dir, &name)?, FIRST_OWNER | crate::random() >> 3);
        file.try_hold(owner, Hold::Shared)?;
        Ok(Self { file, owner, agent })
    }

    /// Takes a port, or changes the terms of the record `held`. Fails with `EADDRINUSE` if another
    /// holder's terms are in `conflict`.
    pub fn take(
        &mut self,
        port: u32,
        terms: &Terms,
        held: Option<Place>,
        conflict: impl Fn(&Terms) -> bool,
    ) -> Result<Place> {
        let Place(lock_at) = place(port, 0);
        // Only a process that is stopped in mid-call holds this lock for long.
        let deadline = Instant::now() + Duration::from_secs(1);
        while !self.file.try_hold(lock_at, Hold::Exclusive)? {
            if Instant::now() > deadline {
                return Err(Errno::ADDRINUSE);
            }
            crate::thread::sleep(Duration::from_micros(100));
        }
        let take = || {
            let (mut free, mut planes) = (held, 0);
            for (at, holder) in self.records(port) {
                planes += 1;
                match holder {
                    Some((_, theirs)) if Some(at) != held && conflict(&theirs) => {
                        return Err(Errno::ADDRINUSE);
                    }
                    Some(_) => {}
                    None => free = free.or(Some(at)),
                }
            }
            let at = free.unwrap_or(place(port, planes));
            let record = [&self.owner.to_le_bytes()[..], &self.agent.get().to_le_bytes(), terms];
            self.file.write(at.0, &record.concat()).map(|()| at)
        };
        let outcome = take();
        let _ = self.file.try_hold(lock_at, Hold::Nothing);
        outcome
    }

    pub fn give_back(&mut self, place: Place) {
        let _ = self.file.write(place.0, &VACANT.to_le_bytes());
    }

    /// The agent and the terms of each live holder.
    pub fn holders(&self, port: u32) -> impl Iterator<Item = (Qpn, Terms)> {
        self.records(port).filter_map(|(_, holder)| holder)
    }

    fn records(&self, port: u32) -> impl Iterator<Item = (Place, Option<(Qpn, Terms)>)> {
        (0..).map(move |plane| place(port, plane)).map_while(|at| {
            let record = self.file.read(at.0, RECORD);
            let (owner, rest) = record.split_first_chunk()?;
            let (agent, terms) = rest.split_first_chunk()?;
            let holder = (Qpn::new(u32::from_le_bytes(*agent)), terms.try_into().ok()?);
            let lives = match u64::from_le_bytes(*owner) {
                0 => return None,
                VACANT => false,
                owner => owner == self.owner || self.file.is_held_by_another(owner),
            };
            Some((at, lives.then_some(holder)))
        })
    }
}

fn place(port: u32, plane: u64) -> Place {
    Place((plane * PORTS + u64::from(port) % PORTS) * RECORD as u64)
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;
    use crate::fabric::Fabric;
    use crate::settings::Settings;

    #[test]
    fn a_port_is_held_until_it_is_given_back_or_its_process_ends() {
        let dir = tempfile::tempdir().unwrap();
        let settings = Settings { dir: Some(dir.path().into()), ..Settings::default() };
        let fabric = Fabric::join(&settings).unwrap();
        let [one, two] = [5, 6].map(Qpn::new);
        let [mut first, mut second] = [one, two].map(|agent| fabric.ports(agent, None).unwrap());
        let take = |ports: &mut Ports, terms| ports.take(7, &terms, None, |held| *held == terms);

        let place = take(&mut first, [1; 22]).unwrap();
        assert_eq!(take(&mut second, [1; 22]), Err(Errno::ADDRINUSE));
        take(&mut second, [2; 22]).unwrap();
        assert_eq!(first.holders(7).collect::<Vec<_>>(), [(one, [1; 22]), (two, [2; 22])]);
        assert_eq!(first.take(7, &[3; 22], Some(place), |_| true), Err(Errno::ADDRINUSE));

        drop(second);
        assert_eq!(first.take(7, &[3; 22], Some(place), |_| true), Ok(place));
        first.give_back(place);
        assert_eq!(first.holders(7).count(), 0);
        assert_eq!(take(&mut first, [2; 22]), Ok(place));
    }
}
