//! Taking the messages that have arrived at the agent.

use std::time::Instant;

use softverbs_wire::cm::{Body, CommId, Message, State};

use super::relay::relay_message;
use super::state::Manager;
use super::transmit::flush;
use crate::agent::{Arrival, MOST_BATCHES, Peer};

/// Handles some of the messages that have arrived, and says whether there may be more.
pub(super) fn take_messages(manager: &mut Manager, now: Instant) -> bool {
    let Some(messages) = manager.agent.receive() else { return false };
    for &Arrival { sender, ref message, is_unsorted, sent_at } in &messages {
        let overtaken = sent_at.and_then(|at| overtaken_disconnect(manager, message, at));
        match sender {
            Peer::Host(host) if is_unsorted => relay_message(manager, now, host, message),
            _ => manager.machine.handle_message(now, sender, message),
        }
        if let Some(connection) = overtaken {
            manager.machine.disconnect(now, connection);
        }
        flush(manager);
        manager.watch(sender);
    }
    true
}

/// Handles the messages that a kernel would have handled by now, in case the thread is late.
pub(super) fn catch_up(manager: &mut Manager) {
    let _ = (0..MOST_BATCHES).all(|_| take_messages(manager, Instant::now()));
    // The thread tells the adapter that polling is over.
    manager.agent.wake();
}

/// The connection to end after `message`, if that is an RTU that was sent before the program
/// disconnected. In that case this thread was late, so the call must take effect.
fn overtaken_disconnect(manager: &mut Manager, message: &Message, sent_at: u64) -> Option<CommId> {
    let Body::Rtu(rtu) = message.body else { return None };
    let endpoint = manager.endpoints.get_mut(manager.by_connection.get(&rtu.remote_id)?)?;
    let is_first = manager.machine.state(rtu.remote_id) == State::RepSent;
    endpoint.early_disconnect.take_if(|at| is_first && sent_at <= *at).map(|_| rtu.remote_id)
}
