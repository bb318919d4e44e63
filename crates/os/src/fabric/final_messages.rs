//! What a process would tell other hosts if it ended now, kept where a survivor finds it.
//!
//! Each process has a file of records, and locks its first byte. So whoever gets that lock knows that
//! the process has ended, and that nobody else is sending its messages.

use std::collections::BTreeMap;
use std::net::IpAddr;

use rustix::fs::{AtFlags, unlinkat};
use rustix::io::Errno;
use softverbs_proto::ids::Gid;

use super::files::wire_prefix;
use super::table::{Hold, Table};
use crate::dirs::PrivateDir;

const SUFFIX: &str = ".final";
const MAD_LEN: usize = 256;
/// A host's GID, or zeros if the record is vacant, and a MAD. The rest is padding, since a kill can
/// cut a write short at the end of a page.
const RECORD: usize = 512;

pub struct FinalMessages {
    name: String,
    file: Table,
    /// The record of each connection.
    places: BTreeMap<u32, usize>,
    vacant: Vec<usize>,
}

impl FinalMessages {
    pub(super) fn create(dir: &PrivateDir, address: IpAddr) -> Result<Self, Errno> {
        loop {
            // A survivor may take a new file for an abandoned one, before it is locked.
            let name = format!("{}-{:x}{SUFFIX}", wire_prefix(address), crate::random());
            if let Some(this) = Self::lock(Table::open_named(dir, &name)?, name)? {
                return Ok(this);
            }
        }
    }

    /// Those of the address's processes that have ended.
    pub(super) fn abandoned(dir: &PrivateDir, address: IpAddr) -> Vec<Self> {
        let prefix = wire_prefix(address) + "-";
        let names = dir.names().into_iter();
        (names.filter(|name| name.starts_with(&prefix) && name.ends_with(SUFFIX)))
            .filter_map(|name| Self::lock(Table::find_named(dir, &name).ok()?, name).ok()?)
            .collect()
    }

    fn lock(file: Table, name: String) -> Result<Option<Self>, Errno> {
        let is_ours = file.try_hold(0, Hold::Exclusive)? && !file.is_removed();
        Ok(is_ours.then(|| Self { name, file, places: BTreeMap::new(), vacant: Vec::new() }))
    }

    /// Replaces a connection's message. If the file system is full, the connection has none.
    pub fn set(&mut self, connection: u32, message: Option<(Gid, [u8; MAD_LEN])>) {
        let (place, bytes) = match (self.places.remove(&connection), message) {
            (None, None) => return,
            (Some(place), None) => {
                self.vacant.push(place);
                (place, Gid::default().0.to_vec())
            }
            (place, Some((host, mad))) => {
                let place = place.or_else(|| self.vacant.pop()).unwrap_or(self.places.len());
                self.places.insert(connection, place);
                (place, [&host.0[..], &mad].concat())
            }
        };
        let _ = self.file.write((place * RECORD) as u64, &bytes);
    }

    /// Each with the host that it is for.
    pub fn read(&self) -> Vec<(Gid, [u8; MAD_LEN])> {
        let decode = |record: &[u8]| {
            let (&host, mad) = record.split_first_chunk()?;
            Some((Gid(host), *mad.first_chunk()?)).filter(|_| Gid(host) != Gid::default())
        };
        self.file.read(0, self.file.size()).chunks(RECORD).filter_map(decode).collect()
    }

    /// For when the messages have been sent.
    pub fn remove(&self, dir: &PrivateDir) {
        let _ = unlinkat(dir, &self.name, AtFlags::empty());
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    #[test]
    fn one_survivor_of_the_address_finds_the_latest_messages() {
        let folder = tempfile::tempdir().unwrap();
        let dir = PrivateDir::create(&folder.path().join("fabric")).unwrap();
        let [here, there] = [1, 2].map(|host| IpAddr::from([10, 0, 0, host]));
        let message = |byte| (Gid::from(there), [byte; MAD_LEN]);
        let mut own = FinalMessages::create(&dir, here).unwrap();
        for (connection, byte) in [(1, Some(1)), (2, Some(2)), (3, Some(3)), (1, None), (3, None)] {
            own.set(connection, byte.map(message));
        }
        own.set(4, Some(message(4)));
        own.set(2, Some(message(5)));
        assert!(FinalMessages::abandoned(&dir, here).is_empty());

        drop(own);
        assert!(FinalMessages::abandoned(&dir, there).is_empty());
        let found = FinalMessages::abandoned(&dir, here);
        assert_eq!(found[0].read(), [message(5), message(4)]);
        assert!(FinalMessages::abandoned(&dir, here).is_empty());
        found.into_iter().for_each(|messages| messages.remove(&dir));
        assert!(dir.names().is_empty());
    }
}
