//! Any MADs, among any calls, leave the connection manager working; and in the end it forgets them.

#![no_main]

use std::time::{Duration, Instant};

use softverbs_wire::cm::{Event, IpHeader, Machine, Message, Rej, Rep, Req, SidrRep, answer_without_listener};
use softverbs_wire::mad::MAD_LEN;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let (mut machine, mut now, mut ids) = (Machine::new(0), Instant::now(), Vec::new());
    machine.track_final_messages();
    for &[call, which, mad @ ..] in input.as_chunks::<{ 2 + MAD_LEN }>().0 {
        let peer = which & 1;
        if let Ok(message) = Message::parse(&mad) {
            assert_eq!(Message::parse(&message.encode()), Ok(message));
            // Two hosts must not answer each other for ever.
            let answer = answer_without_listener(&message);
            assert_eq!(answer.as_ref().and_then(answer_without_listener), None);
            machine.handle_message(now, peer, &message);
        }
        let id = u32::from(which >> 1);
        match call % 10 {
            0 => ids.push(machine.connect(now, peer, Req::default(), 0)),
            1 => _ = machine.accept(now, id, Rep::default(), 0),
            2 => _ = machine.reject(now, id, Rej::default()),
            3 => _ = machine.answer(now, id, SidrRep::default()),
            4 => _ = machine.establish(now, id),
            5 => machine.disconnect(now, id),
            6 => machine.release(now, id),
            7 => now += Duration::from_millis(1 << (which % 16)),
            _ => {}
        }
        machine.handle_timeout(now);
        while machine.poll_final_message(now).is_some() {}
        while let Some((id, event)) = machine.poll_event() {
            if let Event::Request { req, .. } = event {
                IpHeader::parse(&req.private_data);
            }
            ids.push(id);
        }
    }
    ids.into_iter().for_each(|id| machine.release(now, id));
    while let Some(deadline) = machine.poll_timeout() {
        machine.handle_timeout(deadline);
    }
    assert!(machine.peers().is_empty());
});
