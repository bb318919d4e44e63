//! The engine under `--chaos`, beside a model of the ordering rules, for every small program.

mod hosts;
mod model;
mod program;
mod run;

use std::collections::HashSet;
use std::time::Instant;

use program::{Kind, MOST_REQUESTS, Program, Request, programs};
use softverbs_chaos::{Freedom, Freedoms, Plan};

/// Fails at an outcome that the model forbids. Returns how many of those that it allows were reached,
/// and how many there are. It tries at least `seeds.start` seeds, and more while outcomes are missing.
fn compare(program: &Program, freedoms: Freedoms, seeds: std::ops::Range<u64>) -> (usize, usize) {
    let (allowed, mut reached, start) = (model::outcomes(program), HashSet::new(), Instant::now());
    for seed in 0..seeds.end {
        if seed >= seeds.start && reached.len() == allowed.len() {
            break;
        }
        let outcome = run::run(program, Plan { freedoms, seed }, start);
        assert!(
            allowed.contains(&outcome),
            "--chaos={freedoms} --seed {seed}: {program:#?} shows {outcome:?}"
        );
        reached.insert(outcome);
    }
    (reached.len(), allowed.len())
}

/// The share of the allowed outcomes that are reached, over all programs of this length.
fn share(len: usize, freedoms: Freedoms, seeds: std::ops::Range<u64>) -> f64 {
    let programs = programs(len);
    let counts = programs.iter().map(|program| compare(program, freedoms, seeds.clone()));
    let (reached, allowed) =
        counts.fold((0, 0), |sums, counts| (sums.0 + counts.0, sums.1 + counts.1));
    let freedoms = if freedoms == Freedoms::ALL { "all".into() } else { freedoms.to_string() };
    println!(
        "{len} requests, {} programs: {reached} of {allowed} outcomes under '{freedoms}'",
        programs.len()
    );
    reached as f64 / allowed as f64
}

#[test]
fn no_program_shows_a_forbidden_outcome() {
    (1..=MOST_REQUESTS).for_each(|len| _ = share(len, Freedoms::ALL, 64..64));
}

#[test]
fn none_does_under_one_freedom_alone_or_under_none() {
    for freedoms in Freedom::ALL.into_iter().map(Freedoms::from).chain([Freedoms::NONE]) {
        share(3, freedoms, 32..32);
    }
}

#[test]
fn short_programs_show_every_allowed_outcome() {
    assert_eq!([1, 2].map(|len| share(len, Freedoms::ALL, 0..20_000)), [1.0; 2]);
}

#[test]
#[ignore = "it takes minutes"]
fn long_programs_show_most_allowed_outcomes() {
    assert!(share(3, Freedoms::ALL, 200..100_000) > 0.99);
    assert!(share(4, Freedoms::ALL, 200..10_000) > 0.98);
}

#[test]
fn the_model_lets_only_a_fence_keep_a_write_from_the_read_before_it() {
    let results = |is_fenced| {
        let read = Request { kind: Kind::Read, qp: 0, is_fenced: false };
        let outcomes = model::outcomes(&[read, Request { kind: Kind::Write, qp: 0, is_fenced }]);
        outcomes.iter().map(|outcome| outcome.data[0]).collect::<HashSet<_>>()
    };
    assert_eq!(
        [results(true), results(false)],
        [HashSet::from([0]), HashSet::from([0, program::operand(1)])]
    );
}
