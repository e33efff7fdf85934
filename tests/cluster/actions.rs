use futures::future::join_all;
use plimsoll::{
    cluster::{Permit, perform},
    event::{Action, Marking, Outcome, PodRef},
    model::*,
};
use serde_json::{Value, json};
use testbed::{ControlPlane, Parts, With, objects};

use crate::{client_with, old_role};

const NODE: &str = "/api/v1/nodes/n";
const PODS: &str = "/api/v1/namespaces/work/pods";
const DONE: Outcome = Outcome::Done {};

struct Bench {
    plane: ControlPlane,
    /// With Cluster Autoscaler's rights.
    limited: kube::Client,
}

#[tokio::test(flavor = "multi_thread")]
async fn actions_work_on_a_real_server() {
    let Some(plane) = ControlPlane::start(Parts::ApiServer).await else { return };
    let theirs = json!({
        "metadata": {"annotations": {"theirs": "kept"}},
        "spec": {"taints": [{"key": "theirs", "effect": "NoSchedule"}], "podCIDR": "10.0.0.0/24"},
    });
    plane.create(objects::node("n", "cloud://n", 4, 8).with(theirs)).await;
    let bench = Bench { limited: client_with(&plane, "old", old_role()).await, plane };
    bench.racing_marks_all_land_and_are_undone_without_a_trace().await;
    bench.the_cordon_of_another_stays().await;
    bench.binding_skips_pods_that_are_gone_replaced_or_bound().await;
    bench.eviction_heeds_budgets_and_uids().await;
    bench.a_restart_is_made_once_and_only_without_a_gap().await;
    bench.our_deletion_cost_comes_and_goes_and_a_users_stays().await;
    bench.a_node_that_is_gone_needs_no_undoing().await;
}

fn is_conflict(outcome: &Outcome) -> bool {
    matches!(outcome, Outcome::Conflict { .. })
}

impl Bench {
    async fn limited(&self, action: Action) -> Outcome {
        perform(&self.limited, &action, &Permit::always()).await
    }

    async fn admin(&self, action: Action) -> Outcome {
        perform(&self.plane.client(), &action, &Permit::always()).await
    }

    async fn mark(&self, marking: Marking) -> Outcome {
        self.limited(Action::Mark { node: "n".into(), marking }).await
    }

    async fn inspect(&self) -> (Option<Node>, Vec<Text>) {
        match self.limited(Action::Inspect { node: "n".into() }).await {
            Outcome::Inspected { node, pods } => {
                (node.as_deref().cloned(), pods.iter().map(|pod| pod.key.name.clone()).collect())
            }
            other => panic!("{other}"),
        }
    }

    async fn pod(&self, name: &str, spec: Value) -> PodRef {
        let pod = self.plane.create(objects::pod(name, 10, 10).with(json!({"spec": spec}))).await;
        PodRef {
            key: ObjectKey::new("work", name),
            uid: objects::text(&pod["metadata"]["uid"]).into(),
        }
    }

    async fn racing_marks_all_land_and_are_undone_without_a_trace(&self) {
        let before = self.plane.get(NODE).await.unwrap();
        let markings = [Marking::Hold, Marking::Taint { cordon: true }, Marking::SoftTaint];
        assert_eq!(join_all(markings.map(|marking| self.mark(marking))).await, [DONE; 3]);
        let node = self.inspect().await.0.unwrap();
        assert!(node.cordoned && node.marks.held && node.marks.draining);
        assert!([DRAIN_TAINT, CANDIDATE_TAINT, "theirs"].iter().all(|key| node.has_taint(key)));

        assert_eq!(self.mark(Marking::Release).await, DONE);
        assert!(self.inspect().await.0.unwrap().cordoned, "the drain still needs the cordon");
        assert_eq!(
            join_all([Marking::Untaint, Marking::SoftUntaint].map(|m| self.mark(m))).await,
            [DONE; 2]
        );
        let after = self.plane.get(NODE).await.unwrap();
        for part in ["/spec", "/status", "/metadata/annotations", "/metadata/labels"] {
            assert_eq!(after.pointer(part), before.pointer(part), "{part}");
        }
    }

    async fn the_cordon_of_another_stays(&self) {
        self.plane.patch(NODE, json!({"spec": {"unschedulable": true}})).await;
        assert!(is_conflict(&self.mark(Marking::Hold).await));
        for marking in [Marking::Taint { cordon: true }, Marking::Untaint, Marking::Release] {
            assert_eq!(self.mark(marking).await, DONE);
        }
        let node = self.inspect().await.0.unwrap();
        assert!(node.cordoned && !node.has_taint(DRAIN_TAINT));

        // Someone lifts our cordon, and later sets one of their own.
        let cordon = async |on: bool| {
            let path = format!("{NODE}?fieldManager=another");
            self.plane.patch(&path, json!({"spec": {"unschedulable": on}})).await;
        };
        cordon(false).await;
        assert_eq!(self.mark(Marking::Hold).await, DONE);
        cordon(false).await;
        cordon(true).await;
        assert_eq!(self.mark(Marking::Release).await, DONE);
        let node = self.inspect().await.0.unwrap();
        assert!(node.cordoned && !node.is_held());
    }

    async fn binding_skips_pods_that_are_gone_replaced_or_bound(&self) {
        let names: Vec<_> = (10..60).map(|index| format!("planned{index}")).collect();
        let mut pods = join_all(names.iter().map(|name| self.pod(name, json!({})))).await;
        pods.push(self.pod("elsewhere", json!({"nodeName": "other"})).await);
        pods.push(PodRef { uid: "older".into(), ..self.pod("replaced", json!({})).await });
        pods.push(PodRef { key: "work/gone".into(), uid: "gone".into() });
        let bind = Action::Bind { node: "n".into(), pods };
        assert!(matches!(self.limited(bind.clone()).await, Outcome::Failed { .. }));
        // The second time, the pods that the first bound to this very node are no conflict.
        for outcome in [self.admin(bind.clone()).await, self.admin(bind).await] {
            assert!(is_conflict(&outcome) && outcome.to_string().contains("3 of 53"), "{outcome}");
        }
        assert_eq!(self.inspect().await.1, names);
    }

    async fn eviction_heeds_budgets_and_uids(&self) {
        let pod = self.pod("web", json!({"nodeName": "n"})).await;
        let path = format!("{PODS}/web");
        let running =
            json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]});
        self.plane.patch(&format!("{path}/status"), json!({"status": running})).await;
        let evict = async |pod: &PodRef| {
            self.limited(Action::Evict {
                node: "n".into(),
                pod: pod.clone(),
                grace_seconds: 7,
                bypass_pdb: false,
            })
            .await
        };
        let grace = async || {
            self.plane.get(&path).await.unwrap()["metadata"]["deletionGracePeriodSeconds"].clone()
        };

        assert_eq!(evict(&PodRef { uid: "older".into(), ..pod.clone() }).await, DONE);
        self.plane.create(objects::budget("web", 0)).await;
        assert!(is_conflict(&evict(&pod).await));
        assert_eq!(grace().await, Value::Null);

        self.plane.delete("/apis/policy/v1/namespaces/work/poddisruptionbudgets/web").await;
        assert_eq!(evict(&pod).await, DONE);
        assert_eq!(grace().await, 7);
        self.plane.delete(&format!("{path}?gracePeriodSeconds=0")).await;
        assert_eq!(evict(&pod).await, DONE);
    }

    async fn a_restart_is_made_once_and_only_without_a_gap(&self) {
        let path = "/apis/apps/v1/namespaces/work/deployments/lone";
        let deployment = objects::deployment(objects::pod("lone", 10, 10), 1);
        self.plane
            .create(deployment.with(json!({"spec": {"strategy": {"type": "Recreate"}}})))
            .await;
        let (first, second) =
            (self.pod("lone-1", json!({})).await, self.pod("lone-2", json!({})).await);
        let restart = async |pod: &PodRef| {
            let action = Action::Restart {
                node: "n".into(),
                pod: pod.clone(),
                deployment: "work/lone".into(),
            };
            (
                self.admin(action).await,
                self.plane.get(path).await.unwrap()["metadata"]["generation"].clone(),
            )
        };
        let (outcome, generation) = restart(&first).await;
        assert!(is_conflict(&outcome) && generation == 1, "{outcome}");

        self.plane.patch(path, json!({"spec": {"strategy": {"type": "RollingUpdate"}}})).await;
        for pod in [&first, &first, &second, &first] {
            assert_eq!(restart(pod).await, (DONE, json!(3)));
        }
    }

    async fn our_deletion_cost_comes_and_goes_and_a_users_stays(&self) {
        const COST: &str = "controller.kubernetes.io/pod-deletion-cost";
        let pod = self.pod("ranked", json!({})).await;
        let path = format!("{PODS}/ranked");
        let rank = async |first| {
            let outcome =
                self.admin(Action::Rank { node: "n".into(), pod: pod.clone(), first }).await;
            (outcome, self.plane.get(&path).await.unwrap()["metadata"]["annotations"].clone())
        };
        assert_eq!(rank(true).await.1[COST], "-1");
        assert_eq!(rank(false).await, (DONE, Value::Null));
        rank(true).await;
        self.plane.patch(&path, json!({"metadata": {"annotations": {COST: "7"}}})).await;
        for first in [true, false] {
            let (outcome, annotations) = rank(first).await;
            assert!(is_conflict(&outcome) && annotations[COST] == "7", "{outcome}");
        }
    }

    async fn a_node_that_is_gone_needs_no_undoing(&self) {
        self.plane.delete(NODE).await;
        assert_eq!(self.inspect().await.0, None);
        assert_eq!(self.mark(Marking::Untaint).await, DONE);
        assert!(is_conflict(&self.mark(Marking::Taint { cordon: true }).await));
    }
}
