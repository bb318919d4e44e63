//! A port's agents, the requests that they have outstanding, and the messages that wait for them.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use softverbs_os::Errno;
use softverbs_subnet::Packet;
use softverbs_subnet::mad::{self, CLASS, HEADER_LEN, MAD_LEN, TRANSACTION, class, method, rmpp};

use super::rmpp::{Sent, Transfers};
use crate::Registration;
use crate::post::MAX_AGENTS;
use crate::registry::Listing;

/// Further requests are dropped while this many messages wait.
const MAX_MESSAGES: usize = 200_000;
/// As good as endless, and short enough to add to the time.
const LONGEST_WAIT: Duration = Duration::from_secs(u32::MAX as u64);

pub struct Message {
    pub agent: u32,
    pub packet: Packet,
    /// Present if the packet is the common header of the agent's own request, which got no response.
    pub timed_out: Option<RetryPolicy>,
}

/// How long a request waits for its response.
#[derive(Clone, Copy, Debug)]
pub struct RetryPolicy {
    pub timeout: Duration,
    pub retries: u32,
    /// What the program put before the request. A timeout gives that back.
    pub header: [u8; 64],
}

pub(super) struct Agent {
    pub what: Registration,
    pub _listing: Option<Listing>,
}

struct Outstanding {
    packet: Packet,
    retry_policy: RetryPolicy,
    /// `None` while it is being sent, which includes the work of an agent that answers at once.
    due: Option<Instant>,
    /// What stopped its last try, if that is known.
    reason: Option<String>,
}

/// What has become of a request whose time is up.
pub(super) enum Overdue {
    Retry(Packet),
    Failed(Packet, Option<String>),
}

#[derive(Default)]
pub(super) struct Exchange {
    agents: [Option<Agent>; MAX_AGENTS as usize],
    /// By transaction ID.
    outstanding: BTreeMap<u64, Outstanding>,
    transfers: Transfers,
    pub messages: VecDeque<Message>,
}

fn agent_of(transaction: u64) -> u32 {
    (transaction >> 32) as u32 % MAX_AGENTS
}

impl Exchange {
    pub fn free_index(&self) -> Option<u32> {
        self.agents.iter().position(Option::is_none).map(|index| index as u32)
    }

    pub fn add(&mut self, index: u32, agent: Agent) {
        self.agents[index as usize] = Some(agent);
    }

    pub fn remove(&mut self, agent: u32) -> Result<(), Errno> {
        self.agents.get_mut(agent as usize).and_then(Option::take).ok_or(Errno::INVAL)?;
        self.outstanding.retain(|&transaction, _| agent_of(transaction) != agent);
        Ok(())
    }

    fn registration(&self, agent: u32) -> Option<Registration> {
        Some(self.agents.get(agent as usize)?.as_ref()?.what)
    }

    pub fn takes_traps(&self) -> bool {
        let mut agents = self.agents.iter().flatten().map(|agent| agent.what);
        agents.any(|it| it.class == class::LID_ROUTED && it.methods >> method::TRAP & 1 != 0)
    }

    /// The packet as it is to be sent, unless it is a part of RMPP that the port deals with.
    /// `is_opa` says that both the MAD and the port are Omni-Path's.
    pub fn prepare(
        &mut self,
        first_agent: u32,
        agent: u32,
        mut packet: Packet,
        retry_policy: Option<RetryPolicy>,
        is_opa: bool,
    ) -> Result<Option<Packet>, Errno> {
        if packet.mad.len() < rmpp::HEADER_END || agent >= MAX_AGENTS {
            return Err(Errno::INVAL);
        }
        let what = self.registration(agent).ok_or(Errno::IO)?;
        if class::rmpp_header_len(packet.mad[CLASS]).is_some_and(|len| packet.mad.len() < len) {
            return Err(Errno::INVAL);
        }
        let is_whole = what.whole_transfers && rmpp::is_active(&packet.mad);
        if is_whole {
            rmpp::seal(&mut packet.mad);
        } else if packet.mad.len() > if is_opa { mad::opa::MAD_LEN } else { MAD_LEN } {
            return Err(Errno::INVAL);
        } else if !is_opa {
            packet.mad.resize(MAD_LEN, 0);
        }
        if !is_whole && rmpp::is_active(&packet.mad) {
            let Sent { replies, whole } = self.transfers.send(packet);
            replies.into_iter().for_each(|packet| self.deliver(agent, packet));
            let Some(whole) = whole else { return Ok(None) };
            packet = whole;
        }
        if mad::is_response(&packet.mad) {
            return Ok(Some(packet));
        }
        let transaction =
            u64::from(first_agent + agent) << 32 | TRANSACTION.get(&packet.mad) & 0xffff_ffff;
        TRANSACTION.set(&mut packet.mad, transaction);
        if let Some(retry_policy) = retry_policy {
            if self.outstanding.contains_key(&transaction) {
                return Err(Errno::INVAL);
            }
            let (packet, due) = (packet.clone(), None);
            self.outstanding
                .insert(transaction, Outstanding { packet, retry_policy, due, reason: None });
        }
        Ok(Some(packet))
    }

    /// Starts a request's timeout, unless it has had its response already.
    pub fn start_timer(&mut self, transaction: u64) -> bool {
        let request = self.outstanding.get_mut(&transaction);
        request.map(|it| it.due = Some(Instant::now() + it.retry_policy.timeout)).is_some()
    }

    pub fn record_failure(&mut self, transaction: u64, reason: String) {
        if let Some(request) = self.outstanding.get_mut(&transaction) {
            request.reason = Some(reason);
        }
    }

    /// For a request that no try can deliver. It times out when the last one would have.
    pub fn give_up_retries(&mut self, transaction: u64, reason: String) {
        if let Some(Outstanding { retry_policy, .. }) = self.outstanding.get_mut(&transaction) {
            let tries = std::mem::take(&mut retry_policy.retries).saturating_add(1);
            retry_policy.timeout = retry_policy.timeout.saturating_mul(tries).min(LONGEST_WAIT);
        }
        self.record_failure(transaction, reason);
    }

    /// A response that nobody waits for is dropped.
    pub fn accept(&mut self, agent: u32, mut packet: Packet) {
        let Some(what) = self.registration(agent) else { return };
        let transaction = TRANSACTION.get(&packet.mad);
        let is_wanted = match mad::is_response(&packet.mad) {
            true => {
                let answers = |it: &Outstanding| it.packet.mad[CLASS] == packet.mad[CLASS];
                self.outstanding.get(&transaction).is_some_and(answers)
                    && self.outstanding.remove(&transaction).is_some()
            }
            false => self.messages.len() < MAX_MESSAGES,
        };
        if is_wanted {
            if !what.whole_transfers && rmpp::is_active(&packet.mad) {
                packet = self.transfers.receive(packet);
            }
            self.deliver(agent, packet);
        }
    }

    fn deliver(&mut self, agent: u32, packet: Packet) {
        self.messages.push_back(Message { agent, packet, timed_out: None });
    }

    pub fn next_due(&self) -> Option<Instant> {
        self.outstanding.values().filter_map(|request| request.due).min()
    }

    /// The requests whose time is up, oldest first.
    pub fn overdue(&mut self, now: Instant) -> Vec<Overdue> {
        let mut due: Vec<_> = self
            .outstanding
            .extract_if(.., |_, request| request.due.is_some_and(|due| due <= now))
            .collect();
        due.sort_by_key(|(_, request)| request.due);
        let settle = |(transaction, mut request): (u64, Outstanding)| {
            let packet = request.packet.clone();
            let Some(retries) = request.retry_policy.retries.checked_sub(1) else {
                request.packet.mad.truncate(HEADER_LEN);
                let (agent, timed_out) = (agent_of(transaction), Some(request.retry_policy));
                self.messages.push_back(Message { agent, packet: request.packet, timed_out });
                return Overdue::Failed(packet, request.reason);
            };
            (request.retry_policy.retries, request.due) =
                (retries, Some(now + request.retry_policy.timeout));
            self.outstanding.insert(transaction, Outstanding { reason: None, ..request });
            Overdue::Retry(packet)
        };
        due.into_iter().map(settle).collect()
    }
}
