//! Which QPs are attached to which multicast groups.
//!
//! The file starts with a count of changes, which senders watch through a mapping. Records follow:
//! a GID, a QP number or zero, and its adapter. A record counts while its first byte is locked.

use rustix::io::Errno;
use softverbs_proto::ids::{Gid, Qpn};
use softverbs_proto::limits::MAX_MULTICAST_ATTACHMENTS;

use super::table::{Hold, Table};
use crate::dirs::PrivateDir;
use crate::mapping::Mapped;
use crate::sync::{AtomicU32, Ordering};

const RECORD: usize = 22;
const FIRST_RECORD: u64 = 8;

const fn place(record: usize) -> u64 {
    FIRST_RECORD + (record * RECORD) as u64
}

pub struct Groups {
    file: Table,
    epoch: Mapped<AtomicU32>,
    /// Our own records, whose locks the kernel does not show us.
    ours: crate::sync::Lock<Vec<(usize, Gid, Qpn, u16)>>,
}

impl Groups {
    pub(super) fn open(dir: &PrivateDir) -> Result<Self, Errno> {
        let file = Table::open_named(dir, "groups")?;
        // Gives the count its page, without touching it.
        file.set(4, 0)?;
        // Opened anew, since a mapping would keep the locks alive.
        let epoch = Mapped::new(&Table::open_named(dir, "groups")?.into_shared())?;
        Ok(Self { file, epoch, ours: Default::default() })
    }

    /// Differs after any attachment or detachment.
    #[inline]
    pub fn epoch(&self) -> u32 {
        self.epoch.load(Ordering::Acquire)
    }

    /// Attaching twice is the same as once.
    pub fn attach(&self, gid: Gid, qpn: Qpn, adapter: u16) -> Result<(), Errno> {
        let mut ours = self.ours.lock();
        if ours.iter().any(|&(_, group, member, _)| (group, member) == (gid, qpn)) {
            return Ok(());
        }
        // Sorted by record, so that ours are skipped without a search.
        let mut at = 0;
        for record in 0..MAX_MULTICAST_ATTACHMENTS as usize {
            if ours.get(at).is_some_and(|&(taken, ..)| taken == record) {
                at += 1;
            } else if self.file.try_hold(place(record), Hold::Exclusive)? {
                let bytes = [&gid.0[..], &qpn.get().to_le_bytes(), &adapter.to_le_bytes()].concat();
                self.file.write(place(record), &bytes).inspect_err(|_| self.free(record))?;
                ours.insert(at, (record, gid, qpn, adapter));
                self.epoch.fetch_add(1, Ordering::Release);
                return Ok(());
            }
        }
        Err(Errno::NOMEM)
    }

    /// Detaches `qpn` from `gid`, or from all groups, and says whether it was attached.
    pub fn detach(&self, gid: Option<Gid>, qpn: Qpn) -> bool {
        let mut ours = self.ours.lock();
        let named = |entry: &mut (usize, Gid, Qpn, u16)| {
            entry.2 == qpn && gid.is_none_or(|gid| entry.1 == gid)
        };
        ours.extract_if(.., named).map(|(record, ..)| self.free(record)).count() > 0
    }

    fn free(&self, record: usize) {
        let _ = self.file.set(place(record) + 16, 0);
        let _ = self.file.try_hold(place(record), Hold::Nothing);
        self.epoch.fetch_add(1, Ordering::Release);
    }

    pub fn is_attached(&self, qpn: Qpn) -> bool {
        self.ours.lock().iter().any(|&(_, _, member, _)| member == qpn)
    }

    /// The attachments of every live process.
    pub fn attachments(&self) -> Vec<(Gid, Qpn, u16)> {
        let mut all: Vec<_> =
            self.ours.lock().iter().map(|&(_, gid, qpn, adapter)| (gid, qpn, adapter)).collect();
        let bytes = self.file.read(FIRST_RECORD, MAX_MULTICAST_ATTACHMENTS as usize * RECORD);
        for (record, &[gid @ .., a, b, c, d, e, f]) in
            bytes.as_chunks::<RECORD>().0.iter().enumerate()
        {
            let qpn = u32::from_le_bytes([a, b, c, d]);
            if qpn != 0 && self.file.is_held_by_another(place(record)) {
                all.push((Gid(gid), Qpn::new(qpn), u16::from_le_bytes([e, f])));
            }
        }
        all
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;
    use crate::fabric::Fabric;
    use crate::settings::Settings;

    #[test]
    fn an_attachment_ends_with_its_detachment_or_its_process() {
        let dir = tempfile::tempdir().unwrap();
        let settings = Settings { dir: Some(dir.path().into()), ..Settings::default() };
        let fabric = Fabric::join(&settings).unwrap();
        let [first, second] = [(); 2].map(|()| fabric.groups().unwrap());
        let (gid, [one, two]) = (Gid([0xff; 16]), [5, 6].map(Qpn::new));
        for (groups, qpn) in [(&first, one), (&first, one), (&second, two)] {
            groups.attach(gid, qpn, 300).unwrap();
        }
        assert_eq!(
            (first.attachments(), first.epoch()),
            (vec![(gid, one, 300), (gid, two, 300)], 2)
        );
        drop(second);
        assert!(first.detach(Some(gid), one) && !first.detach(None, one));
        assert_eq!(first.attachments(), []);
    }
}
