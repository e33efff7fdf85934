//! What the sandbox does beyond one verdict. The verdicts themselves are compared with the real
//! scheduler's in `tests/scheduler`.

mod bench;
mod objects;

use self::{bench::Bench, objects::*};
use super::*;

fn sandbox<'a>(state: &'a plimsoll_state::State, pod: &Pod) -> Sandbox<'a> {
    Sandbox::new(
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
    let mut sandbox = sandbox(&state, &pods[0]);
    let [a, b, c] = pods.each_ref().map(|pod| sandbox.shape_of(pod));
    assert_eq!(a, b);
    assert_ne!(a, c);
}

#[test]
fn lifting_a_pod_frees_its_room_and_stops_its_repelling() {
    let mut bench = Bench::default();
    bench.see_node(node("n", 1000));
    let resident = bench.see_pod(pod("web-1", 900).apart("web").on("n"));
    let (mut sandbox, host) = (sandbox(&bench.state, &resident), HostId(0));
    let shape = sandbox.shape_of(&resident);
    let small = sandbox.shape_of(&pod("web-2", 100).into());
    assert_eq!(
        sandbox.check(small, host),
        Err(Misfit::AntiAffinity { topology_key: HOSTNAME_LABEL.into() })
    );
    sandbox.place(shape, host, -1);
    assert_eq!(sandbox.fill(small, host, 99), 10);
}

#[test]
fn a_new_host_is_an_empty_domain_until_it_is_popped() {
    let mut bench = Bench::default();
    bench.see_node(node("n", 4000));
    let web = bench.see_pod(pod("web-1", 100).spread(HOSTNAME_LABEL, 1).on("n"));
    let mut sandbox = sandbox(&bench.state, &web);
    let shape = sandbox.shape_of(&web);
    assert!(sandbox.fits(shape, HostId(0)));
    let new = sandbox.add_host(node("new", 4000).into());
    assert!(!sandbox.fits(shape, HostId(0)));
    assert_eq!(sandbox.fill(shape, new, 9), 2);
    sandbox.pop_host();
    assert_eq!(sandbox.fill(shape, HostId(0), 9), 9);
}
