//! What the snapshot does beyond one verdict. The verdicts themselves are compared with the real
//! scheduler's in `tests/scheduler`.

mod bench;
mod objects;

use plimsoll_model::HOSTNAME_LABEL;

use self::{bench::Bench, objects::*};
use super::*;

fn snapshot<'a>(state: &'a plimsoll_state::State, pod: &Pod) -> ClusterSnapshot<'a> {
    ClusterSnapshot::new(
        &state.cluster,
        state.cluster.nodes.values().map(|entry| std::borrow::Cow::Borrowed(&entry.node)),
        [pod],
    )
}

#[test]
fn labels_that_no_rule_reads_do_not_split_a_shape() {
    let state = Bench::default().state;
    let replica = |name: &str, app: &str| {
        let labels = [("app", app), ("index", name)].into_iter().collect();
        Pod { labels, ..pod(name, 100).apart("web") }.into()
    };
    let pods: [std::sync::Arc<Pod>; 3] =
        [replica("a", "web"), replica("b", "web"), replica("c", "db")];
    let mut snapshot = snapshot(&state, &pods[0]);
    let [a, b, c] = pods.each_ref().map(|pod| snapshot.class_of(pod));
    assert_eq!(a, b);
    assert_ne!(a, c);
}

#[test]
fn lifting_a_pod_frees_its_room_and_stops_its_repelling() {
    let mut bench = Bench::default();
    bench.see_node(node("n", 1000));
    let bound = bench.see_pod(pod("web-1", 900).apart("web").on("n"));
    let mut snapshot = snapshot(&bench.state, &bound);
    let host = NodeIndex(0);
    let class = snapshot.class_of(&bound);
    let small = snapshot.class_of(&pod("web-2", 100).into());
    assert_eq!(
        snapshot.check(small, host),
        Err(FilterFailure::AntiAffinity { topology_key: HOSTNAME_LABEL.into() })
    );
    snapshot.place(class, host, -1);
    assert_eq!(snapshot.fill(small, host, 99), 10);
}

#[test]
fn a_new_host_is_an_empty_domain_until_it_is_popped() {
    let mut bench = Bench::default();
    bench.see_node(node("n", 4000));
    let web = bench.see_pod(pod("web-1", 100).spread(HOSTNAME_LABEL, 1).on("n"));
    let mut snapshot = snapshot(&bench.state, &web);
    let class = snapshot.class_of(&web);
    assert!(snapshot.fits(class, NodeIndex(0)));
    let new = snapshot.add_host(node("new", 4000).into());
    assert!(!snapshot.fits(class, NodeIndex(0)));
    assert_eq!(snapshot.fill(class, new, 9), 2);
    snapshot.pop_host();
    assert_eq!(snapshot.fill(class, NodeIndex(0), 9), 9);
}
