//! libibmad and libibnetdisc survive any answers, and any text as an address.

#![no_main]

use std::cell::RefCell;
use std::collections::VecDeque;
use std::slice::Chunks;

use softverbs_ibmad::field::{self, Field};
use softverbs_ibmad::packet::Mad;
use softverbs_ibmad::rpc::Received;
use softverbs_ibmad::{Address, Error, Result, Transport, resolve};
use softverbs_ibnetdisc::{Config, cache, discover};

/// A byte for the status, or for a loss, then an SMP's data.
const ANSWER_BYTES: usize = 65;

struct Script<'a> {
    answers: RefCell<Chunks<'a, u8>>,
    requests: RefCell<VecDeque<Mad>>,
}

impl Transport for Script<'_> {
    fn send(&self, _: u8, _: &Address, mad: &Mad, _: i32, _: i32) -> Result {
        self.requests.borrow_mut().push_back(*mad);
        Ok(())
    }

    fn receive(&self, mad: &mut Mad, _: i32) -> Result<Received> {
        *mad = self.requests.borrow_mut().pop_front().ok_or(Error::Invalid("nothing was sent"))?;
        let Some([status @ ..128, data @ ..]) = self.answers.borrow_mut().next() else {
            return Ok(Received::Lost);
        };
        mad[5] = *status;
        mad[64..][..data.len()].copy_from_slice(data);
        Ok(Received::Mad)
    }

    fn timeout_ms(&self, _: i32) -> i32 {
        1
    }

    fn tries(&self) -> i32 {
        2
    }

    fn m_key(&self) -> u64 {
        0
    }

    fn new_tid(&self) -> u64 {
        1
    }
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some(([kind, field, address @ ..], answers)) = input.split_first_chunk::<16>() else {
        return;
    };
    let port =
        Script { answers: answers.chunks(ANSWER_BYTES).into(), requests: RefCell::default() };
    let address = String::from_utf8_lossy(address);
    let start = resolve::by_text(&port, &address, (kind % 8).into(), None).unwrap_or_default();
    let config = Config { window: 2, max_hops: None, vendor_info: true };
    if let Ok(fabric) = discover(&port, start, &config, |_| {}) {
        _ = cache::decode(&cache::encode(&fabric));
    }
    let number = (usize::from(*kind) << 8 | usize::from(*field)) % field::COUNT;
    if let Some(field) = Field::numbered(number).filter(|field| field.end() <= answers.len()) {
        field.line_in(answers);
    }
});
