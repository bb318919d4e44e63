//! Which QPs are attached to which multicast groups.

use std::net::IpAddr;

use rustix::io::Errno;
use softverbs_proto::ids::{Gid, Qpn};
use softverbs_proto::limits::MAX_MULTICAST_ATTACHMENTS;

use super::files::wire_prefix;
use super::records::Records;
use crate::dirs::PrivateDir;

/// A GID, a QP number and its adapter.
const RECORD: usize = 22;

fn decode(record: &[u8]) -> Option<(Gid, Qpn, u16)> {
    let [gid @ .., a, b, c, d, e, f] = <[u8; RECORD]>::try_from(record).ok()?;
    Some((Gid(gid), Qpn::new(u32::from_le_bytes([a, b, c, d])), u16::from_le_bytes([e, f])))
}

/// Whether the record attaches `qpn` to `gid`, or to any group.
fn attaches(record: &[u8], gid: Option<Gid>, qpn: Qpn) -> bool {
    decode(record)
        .is_some_and(|(group, member, _)| member == qpn && gid.is_none_or(|it| it == group))
}

pub struct Groups(Records);

impl Groups {
    pub(super) fn open(dir: &PrivateDir, wire: Option<IpAddr>) -> Result<Self, Errno> {
        let name = wire.map_or("groups".into(), |address| wire_prefix(address) + ".groups");
        Records::open(dir, &name, RECORD, MAX_MULTICAST_ATTACHMENTS).map(Self)
    }

    /// Differs after any attachment or detachment.
    #[inline]
    pub fn epoch(&self) -> u32 {
        self.0.epoch()
    }

    /// Attaching twice is the same as once.
    pub fn attach(&self, gid: Gid, qpn: Qpn, adapter: u16) -> Result<(), Errno> {
        self.0.add(&[&gid.0[..], &qpn.get().to_le_bytes(), &adapter.to_le_bytes()].concat())
    }

    /// Detaches `qpn` from `gid`, or from all groups, and says whether it was attached.
    pub fn detach(&self, gid: Option<Gid>, qpn: Qpn) -> bool {
        self.0.remove(|record| attaches(record, gid, qpn))
    }

    pub fn is_attached(&self, qpn: Qpn) -> bool {
        self.0.any_of_ours(|record| attaches(record, None, qpn))
    }

    /// The attachments of every live process.
    pub fn attachments(&self) -> Vec<(Gid, Qpn, u16)> {
        self.0.all(decode)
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
        let [first, second] = [(); 2].map(|()| fabric.groups(None).unwrap());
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
