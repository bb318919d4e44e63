//! Which adapter serves an address, its context, and what its failure does to ids.

use std::sync::Arc;

use softverbs_device::{Context, Device};
use softverbs_os::{Errno, host};
use softverbs_proto::adapter::Adapter;
use softverbs_proto::ids::Gid;
use softverbs_proto::profile::Features;

use super::state::Manager;
use crate::claim::{Claim, Target};
use crate::endpoint::Endpoint;
use crate::{Address, Error, Route};

/// The adapter of this host whose port has this id.
fn adapter_with_id(manager: &Manager, id: u16) -> Option<Adapter> {
    let mut ports = manager.devices.iter().flat_map(|(device, _)| device.ports());
    ports.find(|it| it.port.id == id && it.profile.has(Features::CONNECTION_MANAGER)).copied()
}

/// The device that has this port, and its context if that is open.
pub(super) fn device_of(
    devices: &mut [(Device, Option<Arc<Context>>)],
    port: Adapter,
) -> Result<&mut (Device, Option<Arc<Context>>), Errno> {
    devices.iter_mut().find(|it| it.0.adapter().index == port.device_index()).ok_or(Errno::NODEV)
}

/// The adapter that serves an address of this host; `None` if it is not one.
pub(super) fn adapter_for(manager: &Manager, address: Address) -> Result<Option<Adapter>, Error> {
    if let Some(id) = manager.agent.context.fabric().id_of(address.host()) {
        return Ok(adapter_with_id(manager, id));
    }
    let is_local = match address {
        _ if manager.gateway.as_ref().is_some_and(|it| !it.is_remote(address.host())) => true,
        Address::Ip(address) => host::is_local(address)?,
        Address::Ib(address) => address.gid.ip().is_loopback(),
    };
    Ok(is_local.then(|| manager.agent.adapter))
}

/// The adapter on which a listener takes a request for this IP address or GID.
pub(super) fn serving_adapter(manager: &Manager, claim: &Claim, target: Target) -> Option<Adapter> {
    let named = target.gid.or(target.ip.map(Gid::from));
    let id_of = |host| manager.agent.context.fabric().id_of(host);
    adapter_with_id(manager, id_of(claim.host).or_else(|| id_of(named?)).unwrap_or(claim.adapter))
}

/// The id of the adapter that alone has the address, or else of this host's first.
pub(super) fn id_for(manager: &Manager, host: Gid) -> u16 {
    manager.agent.context.fabric().id_of(host).unwrap_or(manager.agent.adapter.port.id)
}

/// The route between two adapters, with the LIDs that they have now.
pub(super) fn current_route(
    manager: &Manager,
    adapter: Adapter,
    source: Gid,
    destination: Gid,
) -> Route {
    let [own, remote] = [adapter.port.id, id_for(manager, destination)]
        .map(|id| manager.agent.context.fabric().adapter_with_id(id));
    Route::new(Adapter { port: own.port, ..adapter }, source, destination, remote)
}

/// Gives a working context. It must be open before an id gets the adapter, or a failure would go
/// unseen.
pub fn open_context(manager: &mut Manager, adapter: Adapter) -> Result<Arc<Context>, Error> {
    handle_adapter_failures(manager);
    match device_of(&mut manager.devices, adapter)? {
        (_, Some(context)) => Ok(context.clone()),
        (device, vacant) => Ok(vacant.insert(Arc::new(device.open()?)).clone()),
    }
}

/// Removes the ids of each adapter that has failed. As on hardware, their peers get no message
/// until the ids are disconnected or dropped.
pub(super) fn handle_adapter_failures(manager: &mut Manager) {
    while let Some(failed) =
        manager.devices.iter_mut().find_map(|(_, context)| context.take_if(|it| it.has_failed()))
    {
        let index = failed.adapter().index;
        let is_on_it = |it: &&Endpoint| {
            !it.is_removed && it.addresses.adapter.is_some_and(|its| its.device_index() == index)
        };
        // The oldest id gets its event first, as with Linux.
        let keys: Vec<_> =
            manager.endpoints.values().filter(is_on_it).map(|it| it.counts.key).collect();
        for key in keys {
            manager.release_port(key);
            manager.endpoints.entry(key).and_modify(Endpoint::handle_device_removal);
        }
    }
}
