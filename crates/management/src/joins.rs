//! The multicast groups that programs have joined through the subnet administrator.
//!
//! The administrator knows ports and not programs, so Linux joins a group for the first of a port's
//! programs and leaves it for the last. Here each join is a record in a file of the fabric. One that
//! its process has given up, or has died with, is dealt with by whoever comes next.

use std::sync::Arc;
use std::time::{Duration, Instant};

use softverbs_os::fabric::{Hold, Records, Table};
use softverbs_os::fork::Generation;
use softverbs_os::{Errno, cancellation, readiness, thread};
use softverbs_proto::ids::Gid;
use softverbs_proto::limits::MAX_MULTICAST_ATTACHMENTS;
use softverbs_subnet::mad::class;
pub use softverbs_subnet::member::{JoinedGroup, Member};
use softverbs_subnet::{Packet, Port, PortState};

use crate::files::KEPT;
use crate::port::{MadPort, RetryPolicy};
use crate::{Outages, Registration, Site};

/// The port's id, the group, whether it only sends, and then what tells this join from others.
const MEMBER_LEN: usize = 19;
const RECORD_LEN: usize = MEMBER_LEN + 8;
/// Locked while a join or a leave is under way, lest a leave undo the join that overtook it.
const TURN: u64 = 1 << 42;
const TIMEOUT: Duration = Duration::from_secs(1);
const RETRIES: u32 = 2;

#[derive(Debug, thiserror::Error)]
pub enum JoinFailure {
    #[error("the port is not active, or the subnet has no manager")]
    NoAdministrator,
    #[error("the subnet administrator does not answer")]
    NoAnswer,
    #[error(
        "the subnet administrator refuses with status {0:#06x}; the group may have another Q_Key or \
         partition, or the switches may have no room for it"
    )]
    Refused(u16),
    #[error("{0}")]
    Os(#[from] Errno),
}

impl JoinFailure {
    /// The one that Linux reports.
    pub fn errno(&self) -> Errno {
        match *self {
            Self::NoAdministrator => Errno::AGAIN,
            Self::NoAnswer => Errno::TIMEDOUT,
            Self::Refused(_) => Errno::INVAL,
            Self::Os(errno) => errno,
        }
    }
}

/// A process's joins.
pub struct Joins {
    site: Arc<Site>,
    records: Records,
    generation: Generation,
}

/// One of them. Dropping it leaves the group, unless another on its port is still in it.
pub struct Join {
    pub group: JoinedGroup,
    joins: Arc<Joins>,
    record: Vec<u8>,
}

/// It lasts as long as the administrator's tables do.
fn file_name(site: &Site) -> String {
    if site.subnet().is_one_switch() {
        format!("joins.{:?}", site.subnet().architecture())
    } else {
        format!("{KEPT}/joins")
    }
}

fn decode(record: &[u8]) -> Option<(u16, Member)> {
    let &[a, b, group @ .., only_sends] = record.first_chunk::<MEMBER_LEN>()?;
    Some((u16::from_le_bytes([a, b]), Member { group: Gid(group), only_sends: only_sends != 0 }))
}

impl Joins {
    pub fn open(site: &Arc<Site>) -> Result<Arc<Self>, Errno> {
        let records =
            site.fabric.records(&file_name(site), RECORD_LEN, MAX_MULTICAST_ATTACHMENTS)?;
        Ok(Arc::new(Self { site: site.clone(), records, generation: Generation::current() }))
    }

    /// Leaves the groups of processes that were killed, for a program that may look at the tables.
    pub fn tidy_up(site: &Arc<Site>) {
        if site.fabric.dir().path().join(file_name(site)).exists() {
            Self::open(site).inspect(|joins| joins.leave(|_| false)).ok();
        }
    }

    /// Waits for the administrator's answer, for three seconds at most.
    pub fn join(
        self: &Arc<Self>,
        port: u16,
        member: Member,
        qkey: u32,
    ) -> Result<Join, JoinFailure> {
        let _turn = self.take_turn();
        self.leave_abandoned();
        let response = self.ask(port, |end| member.join(end, qkey))?;
        let group = JoinedGroup::parse(&response).map_err(JoinFailure::Refused)?;
        let (state, own) = ([member.only_sends.into()], softverbs_os::random().to_le_bytes());
        let record = [&port.to_le_bytes()[..], &group.gid.0, &state, &own].concat();
        self.records.add(&record)?;
        Ok(Join { group, joins: self.clone(), record })
    }

    /// For a process that exits with its joins.
    pub fn leave_all(&self) {
        self.leave(|_| true);
    }

    fn leave(&self, is_named: impl Fn(&[u8]) -> bool) {
        if self.generation.is_current() {
            let _turn = self.take_turn();
            self.records.abandon(is_named);
            self.leave_abandoned();
        }
    }

    /// A record stays for later if its port cannot reach the administrator now. So do the rest once
    /// that has not answered, since each would take as long.
    fn leave_abandoned(&self) {
        let (mut live, mut is_silent) = (None, false);
        self.records.remove_abandoned(|record| {
            let Some(it @ (port, member)) = decode(record) else { return true };
            if live.get_or_insert_with(|| self.records.all(decode)).contains(&it) {
                return true;
            } else if is_silent {
                return false;
            }
            let outcome = self.ask(port, |end| member.leave(end));
            is_silent = matches!(outcome, Err(JoinFailure::NoAnswer));
            !matches!(outcome, Err(JoinFailure::NoAdministrator))
        });
    }

    /// Goes on without the lock if a process that is stopped has it.
    fn take_turn(&self) -> Option<Table> {
        let (file, start) = (self.site.registry.locks().ok()?, Instant::now());
        while !file.try_hold(TURN, Hold::Exclusive).ok()? {
            (start.elapsed() < (RETRIES + 1) * TIMEOUT).then_some(())?;
            thread::sleep(Duration::from_micros(200));
        }
        Some(file)
    }

    fn ask(
        &self,
        port: u16,
        request: impl FnOnce(Port<'_>) -> Packet,
    ) -> Result<Vec<u8>, JoinFailure> {
        let (site, subnet) = (&self.site, self.site.subnet());
        site.reap_managers();
        let has_manager = subnet.built_in_manager().is_some() || subnet.claims().next().is_some();
        let outages = Outages::new(site, &[], |_, _| false)?;
        let is_active = |end: &Port<'_>| end.state() == PortState::Active;
        let end = (has_manager && port < subnet.end_count()).then(|| subnet.end(port));
        let end = end.filter(|end| is_active(end) && !outages.ports().contains(&port));
        let request = request(end.ok_or(JoinFailure::NoAdministrator)?);

        let mad_port = MadPort::open(site.clone(), port, outages)?;
        let agent = Registration { class: class::ADMINISTRATION, version: 2, ..Default::default() };
        let policy = RetryPolicy { timeout: TIMEOUT, retries: RETRIES, header: [0; _] };
        mad_port.send(mad_port.register(agent)?, request, 1, Some(policy))?;
        loop {
            match mad_port
                .receive(|it| (true, it.timed_out.is_none().then(|| it.packet.mad.clone())))
            {
                Some(response) => return response.ok_or(JoinFailure::NoAnswer),
                None => _ = cancellation::postponed(|| readiness::wait(mad_port.descriptor(), -1)),
            }
        }
    }
}

impl Drop for Join {
    fn drop(&mut self) {
        self.joins.leave(|record| record == self.record);
    }
}
