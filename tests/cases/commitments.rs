//! Machines that are paid for in advance fill first and empty last.

use plimsoll::{config::Commitment, decide::ClusterStatus};

use super::*;

/// The reserved type costs more than the other, even at its reserved price.
fn groups() -> [SimGroup; 3] {
    let reserved = |id| SimGroup::new(id, 0..=10).label(INSTANCE_TYPE_LABEL, "m5.large").price(3.0);
    [reserved("a"), reserved("b"), SimGroup::new("cheap", 0..=10).price(1.0)]
}

fn machines(count: u32) -> Commitment {
    Commitment {
        applies_to: vec!["m5.large".into()],
        machines: Some(count),
        cores: None,
        price: 2.0,
    }
}

fn cores(count: u32) -> Commitment {
    Commitment { applies_to: vec!["m5.*".into()], machines: None, cores: Some(count), price: 0.5 }
}

fn committed(commitments: &[Commitment]) -> Case {
    Case::with(groups(), |settings| {
        settings.prices.commitments = commitments.to_vec();
        allow_single_node(settings);
    })
}

fn sizes(case: &Case) -> (u32, u32) {
    (case.size("a") + case.size("b"), case.size("cheap"))
}

fn hourly(case: &Case) -> f64 {
    ClusterStatus::of(case.state()).hourly_cost().per_hour()
}

#[test]
fn commitments_fill_first_and_no_further() {
    for commitments in [vec![machines(3)], vec![cores(14)], vec![machines(1), cores(8)]] {
        let mut case = committed(&commitments);
        case.add(Workload::deployment("web", 2).cpu(3000));
        case.run_minutes(5);
        assert_eq!(sizes(&case), (2, 0), "{commitments:?}");
        case.scale("web", 5);
        case.run_minutes(5);
        assert_eq!((sizes(&case), hourly(&case)), ((3, 2), 8.0), "{commitments:?}");
    }
}

#[test]
fn the_last_cores_cover_part_of_a_machine() {
    let mut case = committed(&[cores(6)]);
    case.fill("a", 3, 3, &Workload::deployment("web", 0));
    case.run_minutes(1);
    assert_eq!(hourly(&case), 6.0 * 0.5 + 1.5 * 3.0);
}

#[test]
fn spot_machines_are_not_covered() {
    let spot = SimGroup::new("s", 0..=10).label(INSTANCE_TYPE_LABEL, "m5.large").spot().price(1.0);
    let mut case = Case::with([spot], |settings| settings.prices.commitments = vec![machines(3)]);
    case.fill("s", 1, 3, &Workload::deployment("web", 0));
    case.run_minutes(1);
    assert_eq!(hourly(&case), 1.0);
}

#[test]
fn an_empty_committed_node_takes_the_pods_of_a_cheaper_one_and_goes_last() {
    let mut case = committed(&[machines(1)]);
    case.add_nodes("a", 1);
    case.fill("cheap", 1, 1, &Workload::deployment("web", 0));
    case.run_minutes(60);
    assert_eq!(sizes(&case), (1, 0));
    case.scale("web", 0);
    case.run_minutes(60);
    assert_eq!(sizes(&case), (0, 0));
}

#[test]
fn replacement_moves_work_onto_a_commitment_and_leaves_it_there() {
    let mut case = Case::with(groups(), |settings| {
        settings.prices.commitments = vec![machines(2)];
        eager_evictor(settings);
    });
    case.fill("cheap", 3, 1, &Workload::deployment("web", 0).cpu(3000));
    case.run_minutes(3 * 24 * 60);
    assert_eq!((sizes(&case), case.totals().evictions), ((2, 1), 2));
}
