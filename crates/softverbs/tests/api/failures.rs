use softverbs::ErrorKind::{Failed, InvalidInput, QueueFull, Refused, TimedOut};
use softverbs::{Access, Status};

use super::*;

#[test]
fn a_failed_request_says_why_and_so_do_those_that_it_takes_along() -> Result<()> {
    // Twice, since the launcher's explanations are given only once in a process.
    for _ in 0..2 {
        let Rig { device, mut client, mut server, .. } = rig()?;
        let region = device.region(8, Access::READ)?;
        client.receive(device.buffer(1)?)?;
        server.receive(device.buffer(1)?)?;
        let write = client.write(device.buffer_from(b"no")?, region.remote())?;

        let error = expect(client.wait(PATIENCE), Failed(Status::RemoteAccess), "REMOTE_WRITE");
        assert_eq!(error.request(), Some(write));
        assert_eq!(*error.into_buffer().unwrap(), *b"no");
        expect(client.wait(PATIENCE), Failed(Status::Flushed), "REMOTE_WRITE");
        expect(server.wait(PATIENCE), Failed(Status::Flushed), "REMOTE_WRITE");
    }
    Ok(())
}

#[test]
fn both_ends_learn_that_a_receive_was_too_short() -> Result<()> {
    let Rig { device, mut client, mut server, .. } = rig()?;
    server.receive(device.buffer(10)?)?;
    client.send(device.buffer(77)?)?;
    expect(server.wait(PATIENCE), Failed(Status::LocalLength), "77 bytes");
    expect(client.wait(PATIENCE), Failed(Status::RemoteInvalidRequest), "77 bytes");
    Ok(())
}

#[test]
fn a_send_with_no_receive_waits_or_fails_as_the_options_say() -> Result<()> {
    let Rig { device, mut client, mut server, .. } = rig()?;
    expect(client.wait(Duration::ZERO), TimedOut, "nothing is in flight");
    client.send(device.buffer(1)?)?;
    let mut waits = (0..6000).map(|_| expect(client.wait(PATIENCE / 6000), TimedOut, ""));
    assert!(waits.any(|error| error.to_string().contains("no receive")));
    server.receive(device.buffer(1)?)?;
    client.wait(Duration::MAX)?;

    let (mut client, _server) = device.connected_pair(Options::default().rnr_retries(Some(1)))?;
    client.send(device.buffer(1)?)?;
    expect(client.wait(PATIENCE), Failed(Status::RnrRetryExceeded), "no receive");
    Ok(())
}

#[test]
fn private_fabrics_do_not_meet() -> Result<()> {
    let (here, there) = (rig()?, rig()?);
    let mut qp = here.device.queue_pair(Options::default().retries(0))?;
    let stranger = there.device.queue_pair(Options::default())?;
    qp.connect(format!("1:{:x}:0:0", stranger.number() + 100).parse()?)?;
    qp.send(here.device.buffer(1)?)?;
    expect(qp.wait(PATIENCE), Failed(Status::RetryExceeded), "QP");

    here.fabric.add_fault("fail,call=ibv_reg_mr,errno=ENOMEM")?;
    let error = expect(here.device.buffer(1), Refused, "a fault rule makes ibv_reg_mr fail");
    assert_eq!(error.raw_os_error(), Some(12));
    there.device.buffer(1)?;
    here.fabric.clear_faults()?;
    here.device.buffer(1).map(drop)
}

#[test]
fn a_port_that_is_down_fails_requests() -> Result<()> {
    let Rig { fabric, device, mut client, server: _server } =
        rig_with(Options::default().retries(1))?;
    fabric.add_fault("port-down")?;
    client.send(device.buffer(1)?)?;
    expect(client.wait(PATIENCE), Failed(Status::RetryExceeded), "down");
    Ok(())
}

#[test]
fn a_fatal_error_gives_the_buffers_back() -> Result<()> {
    let Rig { fabric, device, mut server, .. } = rig()?;
    server.receive(device.buffer(3)?)?;
    fabric.add_fault("device-fatal")?;
    let error = expect(server.wait(PATIENCE), Failed(Status::Flushed), "a fault rule");
    assert_eq!(error.into_buffer().unwrap().capacity(), 3);
    expect(device.buffer(1), Refused, "a fault rule");
    Ok(())
}

#[test]
fn each_status_that_a_rule_can_name_has_a_variant_of_its_own() -> Result<()> {
    let names = "RETRY_EXC RNR_RETRY_EXC REM_ACCESS REM_INV_REQ REM_OP REM_ABORT BAD_RESP \
                 RESP_TIMEOUT LOC_LEN LOC_PROT LOC_QP_OP LOC_ACCESS MW_BIND WR_FLUSH FATAL GENERAL";
    let mut kinds = std::collections::HashSet::new();
    for name in names.split(' ') {
        let Rig { fabric, device, mut client, server: _server } = rig()?;
        fabric.add_fault(&format!("error,op=send,status={name}_ERR"))?;
        client.send(device.buffer(1)?)?;
        let error = client.wait(PATIENCE).unwrap_err();
        assert!(error.to_string().contains(name) && kinds.insert(error.kind()), "{error:?}");
    }
    Ok(())
}

#[test]
fn a_seed_decides_which_calls_fail() -> Result<()> {
    let pattern = |seed| {
        let fabric = Fabric::private_with_seed(seed)?;
        let device = fabric.open()?;
        fabric.add_fault("fail,call=ibv_reg_mr,rate=0.5")?;
        Result::<_>::Ok([(); 32].map(|()| device.buffer(1).is_ok()))
    };
    assert_eq!(pattern(1)?, pattern(1)?);
    assert_ne!(pattern(1)?, pattern(2)?);
    Ok(())
}

#[test]
fn a_refused_request_gives_its_buffer_back() -> Result<()> {
    let Rig { fabric, device, mut client, server: _server } =
        rig_with(Options::default().depth(1))?;
    client.receive(device.buffer(1)?)?;
    client.send(device.buffer(1)?)?;
    let mut alone = device.queue_pair(Options::default())?;
    let errors = [
        expect(client.receive(device.buffer(5)?), QueueFull, "receive queue is full"),
        expect(client.send(device.buffer(5)?), QueueFull, "send queue is full"),
        expect(alone.send(device.buffer(5)?), InvalidInput, "until it connects"),
        expect(alone.receive(fabric.open()?.buffer(5)?), InvalidInput, "different devices"),
    ];
    assert_eq!(errors.map(|error| error.into_buffer().unwrap().len()), [5; 4]);
    Ok(())
}

#[test]
fn bad_input_is_refused() -> Result<()> {
    let Rig { fabric, device, mut client, server } = rig()?;
    let options = Options::default();
    expect(Fabric::named("../x"), InvalidInput, "fabric name");
    expect(fabric.add_fault("explode"), InvalidInput, "explode");
    expect(device.buffer(usize::MAX), InvalidInput, "above the limit");
    expect(device.region(usize::MAX, Access::READ), Refused, "cannot allocate");
    expect(device.region(0, Access::READ), InvalidInput, "empty");
    expect(device.queue_pair(options.depth(0)), InvalidInput, "at least 1");
    expect(device.queue_pair(options.depth(u32::MAX)), InvalidInput, "32768");
    expect(device.queue_pair(options.retries(8)), InvalidInput, "at most 7");
    expect(device.queue_pair(options.rnr_retries(Some(7))), InvalidInput, "at most 6");
    expect(client.connect(server.endpoint()), InvalidInput, "connected already");
    Ok(())
}
