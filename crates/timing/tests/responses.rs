//! Responses, timeouts and the verdict on the machine, on a virtual clock.

use softverbs_proto::ids::Psn;
use softverbs_proto::qp::QpAttr;
use softverbs_timing::{Outcome, Responses, Shortfall, ShortfallMeter};

/// What `timeout` 8 stands for.
const TIMEOUT: u64 = 4096 << 8;
const MILLISECOND: u64 = 1_000_000;

fn attr(timeout: u8, retry_cnt: u8) -> QpAttr {
    QpAttr { timeout, retry_cnt, ..QpAttr::default() }
}

#[test]
fn responses_come_in_order_and_never_early() {
    let mut responses = Responses::default();
    responses.expect(Psn::new(1), 0, 100, &attr(14, 7));
    responses.expect(Psn::new(2), 10, 50, &attr(14, 7));
    assert!(!responses.pass(99) && responses.has_overdue(2, 101));
    assert_eq!(responses.take(1000), None, "the responder has not answered");
    responses.answer("data", 120);
    assert_eq!(responses.first_unanswered(), Some(Psn::new(2)));
    responses.answer("ack", 0);
    assert_eq!((responses.next_time(), responses.take(119)), (Some(120), None));
    let [first, second] = ["data", "ack"].map(|it| Some(Outcome::Response(it)));
    assert_eq!([(); 3].map(|()| responses.take(120)), [first, second, None]);
}

#[test]
fn a_slow_path_costs_retries_and_fails_only_if_it_outlasts_them() {
    let outcome = |attr: QpAttr| {
        let mut responses = Responses::default();
        let timeouts = responses.expect(Psn::new(1), 0, 3 * TIMEOUT + 1, &attr);
        responses.answer((), 0);
        (timeouts, responses.next_time().unwrap(), responses.take(u64::MAX).unwrap())
    };
    assert_eq!(outcome(attr(8, 3)), (3, 3 * TIMEOUT + 1, Outcome::Response(())));
    assert_eq!(outcome(attr(8, 2)), (3, 3 * TIMEOUT, Outcome::TimedOut));
    assert_eq!(outcome(attr(0, 0)), (0, 3 * TIMEOUT + 1, Outcome::Response(())));
}

#[test]
fn each_response_starts_the_timer_anew() {
    let mut responses = Responses::<()>::default();
    let mut expect = |now| responses.expect(Psn::new(1), now, now + 5 * TIMEOUT / 2, &attr(8, 7));
    assert_eq!([0, TIMEOUT / 2, TIMEOUT].map(&mut expect), [2, 0, 0]);
}

#[test]
fn the_machine_is_blamed_only_for_links_that_rest_for_long() {
    let verdicts = |fragments, waited, busy| {
        let mut meter = ShortfallMeter::default();
        let add = |number: u64| meter.add(number * waited..(number + 1) * waited, busy, 7);
        let running = Vec::from_iter((0..fragments).filter_map(add));
        (running, meter.finish())
    };
    let half = Shortfall { busy: 0.5, rate: 7 };
    assert_eq!(verdicts(1500, MILLISECOND, MILLISECOND), (vec![], None));
    assert_eq!(verdicts(1000, MILLISECOND, MILLISECOND / 2), (vec![half], None));
    assert_eq!(verdicts(10, MILLISECOND, MILLISECOND / 2), (vec![], Some(half)));
    assert_eq!(verdicts(1, MILLISECOND, 0), (vec![], None));
    assert_eq!(verdicts(3, 1000 * MILLISECOND, 0), (vec![], None), "it was stopped");
}
