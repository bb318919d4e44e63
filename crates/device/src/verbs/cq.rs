//! Completion queues.

use std::sync::Arc;
use std::time::{Duration, Instant};

use softverbs_chaos::{Arming, Freedom};
use softverbs_observe::calls::check_cq_size;
use softverbs_observe::scoped_by;
use softverbs_observe::strict::Audit;
use softverbs_observe::{Error, Object};
use softverbs_os::loan::Purpose;
use softverbs_os::sync::Lock;
use softverbs_os::{cancellation, thread};
use softverbs_proto::adapter::Adapter;
use softverbs_proto::event::EventKind;
use softverbs_proto::ids::{Gid, Lid};
use softverbs_proto::profile::{Features, Profile};
use softverbs_proto::qp::within;
use softverbs_proto::tags::TagInfo;
use softverbs_proto::work::Completion;

use super::channel::Channel;
use super::context::Context;
use super::direct::{DirectCompleter, Unowned};
use super::pd::{NOTHING_LENT, Pd};
use super::shared::Shared;
use crate::events::{EventSource, Listener};
use crate::process::cq::{Armed, CompletionQueue, CqRing, Entries, Extras};
use crate::process::quotas::{CQE_SIZE, Resource, Share};
use crate::process::table::Entry;
use crate::runtime::{self, Runtime};

/// A clone is a user of the queue, like a QP.
#[derive(Clone)]
pub struct Cq(Arc<Inner>);

struct Inner {
    context: Arc<Shared>,
    index: u32,
    queue: Entry<CompletionQueue>,
    channel: Option<EventSource<()>>,
    events: EventSource<EventKind>,
    domain: Option<Pd>,
    locked: Lock<Share>,
    _share: Share,
}

/// What only an extended CQ can ask for.
#[derive(Clone, Copy, Default)]
pub struct CqOptions<'a> {
    /// Completions carry the adapter's clock.
    pub keeps_time: bool,
    /// When it is full, a new completion takes the place of the oldest.
    pub ignores_overrun: bool,
    /// A parent domain, whose allocator supplies the memory.
    pub domain: Option<&'a Pd>,
}

fn room(domain: Option<&Pd>, capacity: u32) -> Result<Entries, Error> {
    Entries::lent_by(domain.and_then(Pd::lender), capacity, Purpose::CompletionQueue)
        .or(Err(NOTHING_LENT))
}

/// The capacity that results, and the memory that it locks.
fn grant(context: &Shared, entries: u32) -> Result<(u32, Share), Error> {
    let (process, Profile { limits, rounding, .. }) =
        (context.own_process()?, context.adapter.profile);
    let capacity = match check_cq_size(entries, limits)? {
        entries if process.settings.chaos.has(Freedom::Grants) => entries,
        entries => rounding.cq.apply(entries.max(rounding.min_cqe), limits.max_cqe),
    };
    Ok((capacity, process.quotas.lock(0, u64::from(capacity) * CQE_SIZE)?))
}

impl Cq {
    pub fn new(
        context: &Context,
        entries: u32,
        channel: Option<&Channel>,
        vector: u32,
    ) -> Result<Self, Error> {
        Self::extended(context, entries, channel, vector, CqOptions::default())
    }

    pub fn extended(
        context: &Context,
        entries: u32,
        channel: Option<&Channel>,
        vector: u32,
        options: CqOptions<'_>,
    ) -> Result<Self, Error> {
        Self::create(context, entries, channel, vector, options, false)
    }

    /// One that the program would not have on hardware, and so does not count against `max_cq`.
    pub fn privileged(
        context: &Context,
        entries: u32,
        channel: Option<&Channel>,
    ) -> Result<Self, Error> {
        Self::create(context, entries, channel, 0, CqOptions::default(), true)
    }

    fn create(
        context: &Context,
        entries: u32,
        channel: Option<&Channel>,
        vector: u32,
        CqOptions { keeps_time, ignores_overrun, domain }: CqOptions<'_>,
        is_privileged: bool,
    ) -> Result<Self, Error> {
        let (process, (capacity, locked)) =
            (context.shared.process(), grant(&context.shared, entries)?);
        let vectors = context.adapter().profile.limits.num_comp_vectors;
        within("comp_vector", vector.into(), vectors - 1)?;
        if keeps_time {
            context.require(Features::TIMESTAMPS)?;
        }
        let _share =
            if is_privileged { Share::default() } else { context.shared.take(Resource::Cq)? };
        if let Some(domain) = domain {
            context.shared.check_owns(domain.context())?;
            if !domain.is_parent() {
                return Err(Error::Invalid("a CQ takes a parent domain, not a plain PD"));
            }
        }
        let memory = room(domain, capacity)?;
        let index = process.numbers.cqs.take(Ok)?;
        process.inventory.lock().cqs.insert(index, (&*context.shared.open).into());
        let inner = Inner {
            context: context.shared.clone(),
            index,
            queue: process.cqs.queues.entry(index),
            channel: channel.map(|channel| EventSource::new(&channel.queue)),
            events: EventSource::new(&context.shared.events),
            domain: domain.cloned(),
            locked: Lock::new(locked),
            _share,
        };
        let state = &mut *process.cqs.queues.at(index).state.lock();
        (state.capacity, state.channel, state.events) =
            (capacity, inner.channel.clone(), Some(inner.events.clone()));
        (state.entries, state.ignores_overrun) = (memory, ignores_overrun);
        let is_on_efa = context.adapter().is_efa();
        state.extras = (keeps_time || is_on_efa)
            .then(|| Box::new(Extras { keeps_time, is_on_efa, ..Extras::default() }));
        state.audit = (process.settings.strict && !ignores_overrun)
            .then(|| Box::new(Audit::new(index, entries)));
        state.chaos = process.chaos.as_ref().map(|chaos| chaos.next_cq());
        state.observes_polls = process.requests.is_some() || state.chaos.is_some();
        state.watch.is_wanted = channel.is_some();
        Ok(Self(Arc::new(inner)))
    }

    /// On EFA, the GID of the sender that a completion names by this number.
    pub fn efa_sender(&self, number: u16) -> Gid {
        match &self.0.context.runtime.endpoint.udp {
            Some(udp) => udp.efa_hosts.host(Lid(number)).unwrap_or(udp.address),
            None => Adapter::efa_gid(number),
        }
    }

    #[inline]
    fn parts(&self) -> Result<(&Runtime, &CompletionQueue), Error> {
        Ok((self.0.context.own_runtime()?, &*self.0.queue))
    }

    /// Unique in the process.
    pub fn index(&self) -> u32 {
        self.0.index
    }

    pub(crate) fn context(&self) -> &Arc<Shared> {
        &self.0.context
    }

    pub fn profile(&self) -> &'static Profile {
        self.0.context.adapter.profile
    }

    pub fn set_token(&self, token: usize) {
        self.0.events.set_token(token);
        self.0.channel.iter().for_each(|channel| channel.set_token(token));
    }

    pub fn unowned(&self) -> Unowned<Self> {
        let inner = Arc::downgrade(&self.0);
        Unowned(Box::new(move || inner.upgrade().map(Self)))
    }

    /// Its asynchronous events go to `listener`, and no longer to its context.
    pub fn divert_events(&self, listener: Listener) {
        self.0.events.divert(listener);
    }

    /// From now on, its completions also go to `ring`.
    pub fn attach_ring(&self, ring: Arc<dyn CqRing>) -> DirectCompleter {
        DirectCompleter::new(&self.0.context, self.0.index, ring)
    }

    /// How many completions it holds before it overruns.
    pub fn capacity(&self) -> u32 {
        self.parts().map_or(0, |(_, queue)| queue.state.lock().capacity)
    }

    pub fn resize(&self, entries: u32) -> Result<(), Error> {
        self.0.context.require(Features::CQ_RESIZE)?;
        let ((capacity, locked), (_, queue)) = (grant(&self.0.context, entries)?, self.parts()?);
        // Whichever memory is left over goes back after the lock is released.
        let mut spare = room(self.0.domain.as_ref(), capacity)?;
        let state = &mut *queue.state.lock();
        if state.ring().is_some() {
            return Err(Error::Unsupported("resizing a CQ whose buffer the program has"));
        } else if state.len() > entries as usize {
            return Err(Error::Invalid("the CQ holds more completions than the new size"));
        }
        state.entries.exchange_memory(&mut spare);
        (state.capacity, *self.0.locked.lock()) = (capacity, locked);
        state.audit.iter_mut().for_each(|audit| audit.requested = entries);
        Ok(())
    }

    /// From now on an event waits until there are `count` completions for it, or for `period`.
    pub fn moderate(&self, count: u16, period: Duration) -> Result<(), Error> {
        self.0.context.require(Features::CQ_MODERATION)?;
        self.parts().map(|(_, queue)| queue.state.lock().moderation.set(count, period))
    }

    /// Passes up to `most` completions to `take`, which must not call the adapter.
    #[inline]
    pub fn poll(&self, most: usize, take: impl FnMut(&Completion)) -> Result<usize, Error> {
        let (runtime, queue) = self.parts()?;
        Ok(runtime::poll(runtime, queue, most, take))
    }

    /// The same for the program's own call `name`, which a fault rule may refuse.
    #[inline]
    pub fn poll_as(
        &self,
        name: &'static str,
        most: usize,
        take: impl FnMut(&Completion),
    ) -> Result<usize, Error> {
        Ok(runtime::poll(self.0.context.runtime_for(name)?, &self.0.queue, most, take))
    }

    /// What the latest polled completion with `TM_MATCH` found in its message.
    pub fn tag_info(&self) -> TagInfo {
        self.parts().map(|(_, queue)| queue.state.lock().tag).unwrap_or_default()
    }

    /// Asks for one event on the channel, for the next completion that is added.
    pub fn request_notification(&self, solicited_only: bool) -> Result<(), Error> {
        self.parts().map(|(runtime, _)| self.arm(runtime, solicited_only))
    }

    /// The same for the program's own `ibv_req_notify_cq`, which a fault rule may refuse.
    pub fn req_notify_cq(&self, solicited_only: bool) -> Result<(), Error> {
        let runtime = self.0.context.runtime_for("ibv_req_notify_cq");
        runtime.map(|runtime| self.arm(runtime, solicited_only))
    }

    fn arm(&self, runtime: &Runtime, solicited_only: bool) {
        let wanted = if solicited_only { Armed::Solicited } else { Armed::Any };
        let arming =
            runtime.process().chaos.as_ref().and_then(|_| self.begin_arming(solicited_only));
        {
            let state = &mut *self.0.queue.state.lock();
            state.armed = state.armed.max(wanted);
            if arming.is_some_and(|arming| arming.raises_stale_event)
                && state.chaos.as_ref().is_some_and(|chaos| chaos.has_unannounced(state.len()))
            {
                state.raise_event();
            }
        }
        runtime::expect_sleep(runtime);
        arming.inspect(|arming| self.pause(arming.pause_after));
    }

    /// Takes the freedoms of `--chaos` that come before a CQ is armed, and returns those that remain.
    #[cold]
    fn begin_arming(&self, solicited_only: bool) -> Option<Arming> {
        let (process, index) = (self.0.context.process(), self.0.index);
        if !process.settings.chaos.has(Freedom::Events) || !process.cqs.is_unarmed(index) {
            return None;
        }
        let arming = self.0.queue.state.lock().chaos.as_mut()?.arm(solicited_only);
        self.pause(arming.pause_before);
        if !arming.leaves_held {
            process.scheduled(|scheduler, outlet, _| scheduler.flush_cq(index, outlet));
        }
        Some(arming)
    }

    /// Waits for this long, or until a completion has come.
    #[cold]
    fn pause(&self, time: Duration) {
        let (runtime, start) = (&self.0.context.runtime, Instant::now());
        let is_held =
            || runtime.process().scheduled(|it, _, _| it.holds_completion_for(self.0.index));
        while start.elapsed() < time && !self.0.queue.has_entries() && is_held() != Some(true) {
            runtime::expect_sleep(runtime);
            cancellation::postponed(|| thread::sleep(time / 32));
        }
    }

    pub fn acknowledge_completion_events(&self, count: u32) {
        if let (Ok(_), Some(channel)) = (self.parts(), &self.0.channel) {
            channel.acknowledge(count);
        }
    }

    pub fn acknowledge_async_event(&self) {
        if self.parts().is_ok() {
            self.0.events.acknowledge(1);
        }
    }

    pub fn check_unused(&self) -> Result<(), Error> {
        super::shared::check_unused(&self.0, Object::Cq)
    }

    /// Blocks until every event that was read is acknowledged, and withdraws the others. Call it
    /// before dropping an unused CQ whose events another thread may still acknowledge.
    pub fn retire(&self) {
        if self.parts().is_ok() {
            self.0.channel.iter().for_each(EventSource::retire);
            self.0.events.retire();
        }
    }
}

impl Drop for Inner {
    fn drop(&mut self) {
        let process = self.context.process();
        if process.is_ours() {
            let _state = std::mem::take(&mut *self.queue.state.lock());
            self.channel.iter().for_each(EventSource::withdraw);
            self.events.withdraw();
            process.inventory.lock().cqs.remove(&self.index);
            process.numbers.cqs.give_back(self.index);
        }
    }
}

scoped_by!(Cq, 0.context);
