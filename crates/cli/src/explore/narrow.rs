//! Finds the fewest freedoms under which a command still fails.

use softverbs_chaos::{Freedom, Freedoms, Plan};

use super::report::Verdict;
use super::runner::Outcome;

/// How many seeds a freedom gets to show that it explains a failure better than the one that was found.
const SEEDS_PER_RIVAL: u64 = 12;
/// A seed replays decisions but not the timing of threads, so a failure may not recur each time.
const TRIES: usize = 3;

/// `run` makes one run. Only `failure` itself may have had others beside it.
pub fn narrow<E>(failure: Outcome, run: impl Fn(Plan) -> Result<Outcome, E>) -> Result<Verdict, E> {
    let Plan { freedoms, seed } = failure.plan;
    let first_failure = |plans: &mut dyn Iterator<Item = Plan>| {
        let mut outcomes = plans.map(&run);
        outcomes.find(|outcome| !outcome.as_ref().is_ok_and(|it| !it.has_failed())).transpose()
    };
    // One failure may be the command's own, so a freedom is blamed only for one that recurs.
    let first_recurring = |plans: &mut dyn Iterator<Item = Plan>| {
        while let Some(Outcome { plan, .. }) = first_failure(plans)? {
            if let again @ Some(_) = first_failure(&mut std::iter::repeat_n(plan, TRIES - 1))? {
                return Ok(again);
            }
        }
        Ok(None)
    };
    let with = |freedoms| Plan { freedoms, seed };
    // The seed also decides for fault rules, and a command may fail by itself now and then.
    if let Some(calm) = first_failure(&mut std::iter::repeat_n(with(Freedoms::NONE), TRIES))? {
        return Ok(Verdict::FailsWithoutChaos(calm));
    }
    let mut singles = freedoms.iter().map(|freedom| with(freedom.into()));
    let found = if let Some(single) = first_recurring(&mut singles)? {
        single
    } else {
        let Some(mut fewest) = first_failure(&mut std::iter::repeat_n(failure.plan, TRIES))? else {
            return Ok(Verdict::Unrepeated(failure));
        };
        for freedom in Freedom::ALL.into_iter().rev().filter(|&freedom| freedoms.has(freedom)) {
            let fewer = fewest.plan.freedoms.without([freedom]);
            let mut plans =
                std::iter::repeat_n(with(fewer), if fewer.is_empty() { 0 } else { TRIES });
            fewest = first_failure(&mut plans)?.unwrap_or(fewest);
        }
        fewest
    };
    // Under this seed, one freedom may have had the effect of another. And of several that it
    // needs, one may be enough under another seed.
    let culprits = found.plan.freedoms;
    let is_rival = |&rival: &Freedom| {
        culprits
            .iter()
            .any(|it| it.imitates().contains(&rival) || it == rival && culprits != rival.into())
    };
    let seeds = || (1..=SEEDS_PER_RIVAL).map(|step| seed.wrapping_add(step));
    let plans = |rival: Freedom| seeds().map(move |seed| Plan { freedoms: rival.into(), seed });
    let better = first_recurring(&mut freedoms.iter().filter(is_rival).flat_map(plans))?;
    Ok(Verdict::Race(better.unwrap_or(found)))
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;
    use std::process::ExitStatus;

    use softverbs_chaos::Freedom::*;

    use super::*;

    /// The verdict on a command that fails under the plans that `fails` picks, and has once under
    /// seed 1.
    fn verdict(fails: impl Fn(Plan) -> bool) -> Verdict {
        let outcome = |plan, has_failed: bool| {
            let (status, (output, time)) =
                ((!has_failed).then(ExitStatus::default), Default::default());
            Outcome { plan, status, output, time, unfired_rules: Vec::new() }
        };
        let failure = outcome(Plan { freedoms: Freedoms::ALL, seed: 1 }, true);
        let Ok(verdict) = narrow(failure, |plan| Ok::<_, Infallible>(outcome(plan, fails(plan))));
        verdict
    }

    fn race(fails: impl Fn(Plan) -> bool) -> (String, u64) {
        let Verdict::Race(Outcome { plan, .. }) = verdict(fails) else {
            panic!("no race was found")
        };
        (plan.freedoms.to_string(), plan.seed)
    }

    #[test]
    fn it_finds_the_one_or_the_few_freedoms_that_a_failure_needs() {
        assert_eq!(race(|plan| plan.freedoms.has(LateRead)), ("late-read".into(), 1));
        let both = |plan: Plan| plan.freedoms.has(Grants) && plan.freedoms.has(Unfenced);
        assert_eq!(race(both), ("grants,unfenced".into(), 1));
    }

    #[test]
    fn it_prefers_the_freedom_that_another_has_imitated() {
        let fails = |plan: Plan| {
            plan.freedoms.has(EarlyAck) || plan.freedoms.has(QpOrder) && plan.seed == 4
        };
        assert_eq!(race(fails), ("qp-order".into(), 4));
    }

    #[test]
    fn it_blames_no_freedom_for_one_stray_failure() {
        let is_first = std::cell::Cell::new(true);
        let fails = |plan: Plan| {
            plan.freedoms.has(Events) || plan.freedoms.has(FailedWc) && is_first.take()
        };
        assert_eq!(race(fails), ("events".into(), 1));
    }

    #[test]
    fn it_blames_no_freedom_for_a_failure_that_comes_by_itself() {
        assert!(matches!(verdict(|_| true), Verdict::FailsWithoutChaos(_)));
        assert!(matches!(verdict(|_| false), Verdict::Unrepeated(_)));
    }
}
