use softverbs::{Access, Buffer, Completion, Status};

use super::*;

#[test]
fn everything_can_cross_threads() {
    fn check<T: Send + Sync + 'static>() {}
    check::<(Fabric, Device, QueuePair, Buffer, Region, Completion, Error)>();
}

#[test]
fn what_is_in_flight_outlives_its_makers() -> Result<()> {
    let Rig { fabric, device, mut client, mut server } = rig()?;
    let message = device.buffer_from(b"late")?;
    server.receive(device.buffer(4)?)?;
    drop((fabric, device));
    client.send(message)?;
    let arrival = server.wait(PATIENCE)?;
    drop((client, server));
    assert_eq!(*arrival.buffer.unwrap(), *b"late");
    Ok(())
}

#[test]
fn a_forgotten_queue_pair_keeps_its_buffers() -> Result<()> {
    let Rig { device, mut client, mut server, .. } = rig()?;
    server.receive(device.buffer(1 << 16)?)?;
    std::mem::forget(server);
    // This would take the place of the first, had that been freed.
    let bystander = device.buffer(1 << 16)?;
    client.send(device.buffer_from(&[1; 1 << 16])?)?;
    client.wait(PATIENCE)?;
    assert!(bystander.iter().all(|&byte| byte == 0));
    Ok(())
}

#[test]
fn what_is_dropped_is_out_of_the_peers_reach() -> Result<()> {
    let Rig { device, mut client, mut server, .. } = rig_with(Options::default().retries(0))?;
    server.receive(device.buffer(8)?)?;
    drop(server);
    client.send(device.buffer(8)?)?;
    expect(client.wait(PATIENCE), ErrorKind::Failed(Status::RetryExceeded), "");

    let (mut client, _server) = device.connected_pair(Options::default())?;
    let gone = device.region(8, Access::WRITE)?.remote();
    let successor = device.region(8, Access::WRITE)?;
    client.write(device.buffer_from(&[1; 8])?, gone)?;
    expect(client.wait(PATIENCE), ErrorKind::Failed(Status::RemoteAccess), "");
    assert_eq!(contents(&successor), [0; 8]);
    Ok(())
}

#[test]
#[should_panic(expected = "do not fit a region of 9")]
fn a_copy_stays_within_its_region() {
    rig().unwrap().device.region(9, Access::READ).unwrap().write_at(8, &[0; 2]);
}

#[test]
#[should_panic(expected = "do not fit a buffer of 9")]
fn a_buffer_stays_within_its_capacity() {
    rig().unwrap().device.buffer(9).unwrap().set_len(10);
}
