//! The public API, as a user meets it. The tests run side by side, each on a fabric of its own.

#![forbid(unsafe_code)]

mod adapters;
mod chaos;
mod failures;
mod ownership;
mod timing;
mod transfers;

use std::time::Duration;

use softverbs::{Device, Error, ErrorKind, Fabric, Options, QueuePair, Region, Result};

const PATIENCE: Duration = Duration::from_secs(60);

struct Rig {
    fabric: Fabric,
    device: Device,
    client: QueuePair,
    server: QueuePair,
}

fn rig() -> Result<Rig> {
    rig_with(Options::default())
}

fn rig_with(options: Options) -> Result<Rig> {
    let fabric = Fabric::private()?;
    let device = fabric.open()?;
    let (client, server) = device.connected_pair(options)?;
    Ok(Rig { fabric, device, client, server })
}

fn contents(region: &Region) -> Vec<u8> {
    let mut bytes = vec![0; region.size()];
    region.read_at(0, &mut bytes);
    bytes
}

#[track_caller]
fn expect<T: std::fmt::Debug>(outcome: Result<T>, kind: ErrorKind, words: &str) -> Error {
    let error = outcome.unwrap_err();
    assert!(error.kind() == kind && error.to_string().contains(words), "{error:?}");
    error
}
