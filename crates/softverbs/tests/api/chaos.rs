use softverbs::Access;

use super::*;

/// Whether the target sees a write once `announce` has returned, for each of 50 seeds.
fn sightings(announce: impl Fn(&mut Rig) -> Result<()>) -> Result<Vec<bool>> {
    let sighting = |seed| {
        let fabric = Fabric::private_with_chaos("early-ack", seed)?;
        let device = fabric.open()?;
        let (client, server) = device.connected_pair(Options::default())?;
        let region = device.region(4, Access::WRITE)?;
        let mut rig = Rig { fabric, device, client, server };
        rig.client.write(rig.device.buffer_from(b"data")?, region.remote())?;
        announce(&mut rig)?;
        Ok(contents(&region) == b"data")
    };
    (1..=50).map(sighting).collect()
}

#[test]
fn completed_write_may_be_invisible_at_the_target() -> Result<()> {
    let seen = sightings(|rig| rig.client.wait(PATIENCE).map(drop))?;
    assert!(seen.contains(&true) && seen.contains(&false), "{seen:?}");
    Ok(())
}

#[test]
fn send_behind_a_write_shows_its_data() -> Result<()> {
    let seen = sightings(|rig| {
        rig.server.receive(rig.device.buffer(1)?)?;
        rig.client.send(rig.device.buffer(1)?)?;
        rig.server.wait(PATIENCE).map(drop)
    })?;
    assert!(!seen.contains(&false), "{seen:?}");
    Ok(())
}

#[test]
fn unknown_freedom_is_named() {
    let error = Fabric::private_with_chaos("late-read,early", 1).err().unwrap();
    assert!(error.to_string().contains("early-ack"), "{error}");
}
