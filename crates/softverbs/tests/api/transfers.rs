use std::os::fd::AsFd;

use rustix::event::{PollFd, PollFlags, Timespec};
use softverbs::{Access, Endpoint, Operation};

use super::*;

#[test]
fn messages_of_any_size_arrive_whole_and_in_order() -> Result<()> {
    let Rig { device, mut client, mut server, .. } = rig()?;
    let messages = [0, 1, 65, 4097, 1 << 20].map(|len| (0..len).map(|at| (at % 251) as u8));
    let messages = messages.map(Vec::from_iter);
    for (message, immediate) in messages.iter().zip(0..) {
        server.receive(device.buffer(1 << 20)?)?;
        client.send_with_immediate(device.buffer_from(message)?, immediate)?;
    }
    for (message, immediate) in messages.iter().zip(0..) {
        let arrival = server.wait(PATIENCE)?;
        assert_eq!((arrival.operation, arrival.immediate), (Operation::Receive, Some(immediate)));
        assert!(*arrival.buffer.unwrap() == **message);
        assert_eq!(client.wait(PATIENCE)?.operation, Operation::Send);
    }
    Ok(())
}

#[test]
fn writes_and_reads_reach_the_named_bytes() -> Result<()> {
    let Rig { device, mut client, mut server, .. } = rig()?;
    let region = device.region(19, Access::READ | Access::WRITE)?;
    region.write_at(3, b"...............");
    server.receive(device.buffer(4)?)?;
    client.write(device.buffer_from(b"ab")?, region.remote().offset(7))?;
    client.write_with_immediate(device.buffer_from(b"z")?, region.remote().offset(18), 9)?;
    let read = client.read(device.buffer(4)?, region.remote().offset(6))?;

    let notice = server.wait(PATIENCE)?;
    assert_eq!((notice.operation, notice.immediate), (Operation::ReceiveWrite, Some(9)));
    assert!(notice.buffer.unwrap().is_empty());
    assert_eq!(contents(&region), b"\0\0\0....ab.........z");
    let [_, _, last] = [(); 3].map(|()| client.wait(PATIENCE).unwrap());
    assert_eq!((last.request, last.buffer.as_deref()), (read, Some(&b".ab."[..])));
    Ok(())
}

#[test]
fn atomics_from_several_threads_lose_nothing() -> Result<()> {
    let Rig { device, mut client, server: _server, .. } = rig()?;
    let counter = device.region(8, Access::ATOMIC)?;
    let count = || {
        let (mut qp, _peer) = device.connected_pair(Options::default())?;
        (0..100).try_for_each(|_| qp.fetch_add(counter.remote(), 1).map(drop))?;
        (0..100).map(|_| Ok(qp.wait(PATIENCE)?.previous.unwrap())).collect::<Result<Vec<_>>>()
    };
    let mut seen = std::thread::scope(|scope| {
        [(); 3].map(|()| scope.spawn(count)).map(|thread| thread.join().unwrap().unwrap()).concat()
    });
    seen.sort_unstable();
    assert!(seen.into_iter().eq(0..300));

    for (expected, result) in [(1, 300u64), (300, 7)] {
        client.compare_swap(counter.remote(), expected, 7)?;
        assert_eq!(client.wait(PATIENCE)?.previous, Some(300));
        assert_eq!(contents(&counter), result.to_ne_bytes());
    }
    Ok(())
}

#[test]
fn the_descriptor_is_readable_from_a_completion_to_the_next_arming() -> Result<()> {
    let Rig { device, mut client, mut server, .. } = rig()?;
    let is_readable = |qp: &QueuePair, tv_sec| {
        let (fd, timeout) = (qp.as_fd(), Timespec { tv_sec, tv_nsec: 0 });
        rustix::event::poll(&mut [PollFd::new(&fd, PollFlags::IN)], Some(&timeout)) == Ok(1)
    };
    for _ in 0..3 {
        server.receive(device.buffer(1)?)?;
        server.arm()?;
        assert!(server.poll()?.is_none() && !is_readable(&server, 0));
        client.send(device.buffer(1)?)?;
        assert!(is_readable(&server, 60) && server.poll()?.is_some());
    }
    Ok(())
}

#[test]
fn devices_meet_by_the_fabrics_name_and_an_endpoints_text() -> Result<()> {
    let fabric = Fabric::private()?;
    let (here, there) = (fabric.open()?, Fabric::named(fabric.name())?.open()?);
    let [mut client, mut server] =
        [&here, &there].map(|it| it.queue_pair(Options::default()).unwrap());
    server.receive(there.buffer(2)?)?;
    client.connect(server.endpoint().to_string().parse()?)?;
    server.connect(client.endpoint().to_string().parse()?)?;
    client.send(here.buffer_from(b"hi")?)?;
    assert_eq!(*server.wait(PATIENCE)?.buffer.unwrap(), *b"hi");

    for text in ["", "1:2:3", "1:2:3:4:5", "10000:2:3:4", "1:+2:3:4", "1:2:3:g"] {
        expect(text.parse::<Endpoint>(), ErrorKind::InvalidInput, "LID:QPN:PSN:GID");
    }
    Ok(())
}
