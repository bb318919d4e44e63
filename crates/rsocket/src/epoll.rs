//! `epoll`, for rsockets and ordinary descriptors together.
//!
//! The kernel keeps the ordinary members. A wait looks at each rsocket, as `poll` does. A set within
//! a set is both kinds of member, since it has both kinds itself.

use std::collections::VecDeque;
use std::ffi::c_short;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::sync::{Arc, Weak};
use std::time::Duration;

use libc::{POLLIN, POLLNVAL, POLLRDNORM, pollfd};
use rustix::event::epoll::{self, EventData, EventFlags};
use softverbs_os::sync::Lock;
use softverbs_os::{Errno, poller};

use crate::wait::{Sleeper, Sleepers, Wait};
use crate::{Error, Result, Socket};

/// The most events that one wait takes from the kernel.
const BATCH: usize = 1024;

/// `struct epoll_event`.
#[derive(Clone, Copy)]
pub struct Event {
    pub events: u32,
    pub data: u64,
}

impl Event {
    fn flags(self) -> EventFlags {
        EventFlags::from_bits_retain(self.events)
    }
}

#[derive(Clone, Copy)]
pub enum Change {
    Add(Event),
    Modify(Event),
    Delete,
}

pub(crate) enum Target {
    Socket(Weak<Socket>),
    Set(Weak<Epoll>),
}

impl Target {
    fn is(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Socket(one), Self::Socket(other)) => one.ptr_eq(other),
            (Self::Set(one), Self::Set(other)) => one.ptr_eq(other),
            _ => false,
        }
    }

    fn is_open(&self) -> bool {
        match self {
            Self::Socket(socket) => socket.strong_count() > 0,
            Self::Set(set) => set.strong_count() > 0,
        }
    }

    fn readiness(&self, sleeper: Option<&Arc<Sleeper>>) -> Option<(c_short, u64)> {
        Some(match self {
            Self::Socket(socket) => socket.upgrade()?.readiness(sleeper),
            Self::Set(set) => set.upgrade()?.readiness(sleeper),
        })
    }
}

struct Member {
    target: Target,
    interest: Event,
    /// The target's count of changes when it was last reported.
    reported: Option<u64>,
}

impl Member {
    fn new(target: Target, interest: Event) -> Self {
        Self { target, interest, reported: None }
    }

    /// What a wait would report, with the count of changes.
    fn peek(&self, sleeper: Option<&Arc<Sleeper>>) -> Option<(Event, u64)> {
        let wanted = self.interest.flags();
        if wanted.contains(EventFlags::ONESHOT) && self.reported.is_some() {
            return None;
        }
        let (events, changes) = self.target.readiness(sleeper)?;
        // The two interfaces give their events the same bits.
        let flags = EventFlags::from_bits_retain((events & !POLLNVAL) as u32)
            & (wanted | EventFlags::ERR | EventFlags::HUP);
        if flags.is_empty() || wanted.contains(EventFlags::ET) && self.reported == Some(changes) {
            return None;
        }
        Some((Event { events: flags.bits(), ..self.interest }, changes))
    }

    fn poll(&mut self, sleeper: Option<&Arc<Sleeper>>) -> Option<Event> {
        let (event, changes) = self.peek(sleeper)?;
        self.reported = Some(changes);
        Some(event)
    }
}

#[derive(Default)]
struct Set {
    /// Each goes to the back when it has been looked at, so that none is starved.
    members: VecDeque<Member>,
    sleepers: Sleepers,
    /// Alternates, for the same reason.
    kernel_first: bool,
}

impl Set {
    fn poll_members(
        &mut self,
        sleeper: Option<&Arc<Sleeper>>,
        most: usize,
        found: &mut Vec<Event>,
    ) {
        self.members.retain(|member| member.target.is_open());
        for _ in 0..self.members.len() {
            if found.len() < most {
                found.extend(self.members[0].poll(sleeper));
                self.members.rotate_left(1);
            }
        }
    }

    /// The kernel may have reported a set within this one as well.
    fn drop_repeated_sets(&self, found: &mut Vec<Event>) {
        for member in self.members.iter().filter(|it| matches!(it.target, Target::Set(_))) {
            let mut is_first = true;
            found.retain(|it| it.data != member.interest.data || std::mem::take(&mut is_first));
        }
    }
}

/// Its calls take the descriptor that [`crate::descriptors::add_epoll`] gave it.
#[derive(Default)]
pub struct Epoll(Lock<Set>);

impl Epoll {
    pub(crate) fn change(&self, target: Target, change: Change) -> Result {
        let set = &mut *self.0.lock();
        match (change, set.members.iter().position(|member| member.target.is(&target))) {
            (Change::Add(event), None) => set.members.push_back(Member::new(target, event)),
            (Change::Modify(event), Some(at)) => set.members[at] = Member::new(target, event),
            (Change::Delete, Some(at)) => _ = set.members.remove(at),
            (Change::Add(_), Some(_)) => return Err(Errno::EXIST.into()),
            (_, None) => return Err(Errno::NOENT.into()),
        }
        set.sleepers.wake();
        Ok(())
    }

    /// As [`Socket::readiness`], leaving out the ordinary members.
    pub(crate) fn readiness(&self, sleeper: Option<&Arc<Sleeper>>) -> (c_short, u64) {
        let set = &mut *self.0.lock();
        if let Some(sleeper) = sleeper {
            set.sleepers.add(sleeper);
        }
        let ready = set.members.iter().filter_map(|member| member.peek(sleeper));
        ready.fold((0, 0), |(_, sum), (_, changes)| (POLLIN | POLLRDNORM, sum + changes + 1))
    }

    /// Up to `most` events, or none if the time runs out. A cancellation point.
    pub fn wait(
        &self,
        own: BorrowedFd<'_>,
        most: usize,
        timeout: Option<Duration>,
    ) -> Result<Vec<Event>> {
        let kernel = [pollfd { fd: own.as_raw_fd(), events: POLLIN, revents: 0 }];
        let outcome = Wait::for_many(timeout, &kernel).until(|sleeper| {
            let (set, mut found) = (&mut *self.0.lock(), Vec::new());
            if let Some(sleeper) = sleeper {
                set.sleepers.add(sleeper);
            }
            set.kernel_first ^= true;
            if !set.kernel_first {
                set.poll_members(sleeper, most, &mut found);
            }
            if found.len() < most {
                let mut space = Box::new_uninit_slice(BATCH.min(most - found.len()));
                let ordinary = poller::wait_on(own, &mut space, Some(Duration::ZERO))?;
                found.extend(ordinary.iter().map(|&epoll::Event { flags, data, .. }| Event {
                    events: flags.bits(),
                    data: data.u64(),
                }));
            }
            if set.kernel_first {
                set.poll_members(sleeper, most, &mut found);
            }
            set.drop_repeated_sets(&mut found);
            if found.is_empty() { Err(Error::WouldBlock) } else { Ok(found) }
        });
        outcome
            .or_else(|error| if error == Error::WouldBlock { Ok(Vec::new()) } else { Err(error) })
    }
}

pub(crate) fn change_in_kernel(own: BorrowedFd<'_>, fd: BorrowedFd<'_>, change: Change) -> Result {
    Ok(match change {
        Change::Add(event) => epoll::add(own, fd, EventData::new_u64(event.data), event.flags()),
        Change::Modify(event) => {
            epoll::modify(own, fd, EventData::new_u64(event.data), event.flags())
        }
        Change::Delete => epoll::delete(own, fd),
    }?)
}
