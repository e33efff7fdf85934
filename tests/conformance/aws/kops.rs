//! The binary in Cluster Autoscaler's place under kOps: with its add-on's arguments, and no right
//! that its roles in the cluster and in IAM lack.

use serde_json::{Value, json};
use testbed::{ControlPlane, Kubelet, Parts, With, grant, objects};

use super::{
    Fake,
    end_to_end::{self, daemon},
    fake::{Account, ZONE},
};

const GROUP: &str = "nodes-eu-west-1a.shop.k8s.local";
const ARGS: &str = "--balance-similar-node-groups=false --cloud-provider=aws \
    --aws-use-static-instance-list=false --expander=random --ignore-daemonsets-utilization=false \
    --scale-down-utilization-threshold=0.5 --skip-nodes-with-local-storage=true \
    --skip-nodes-with-system-pods=true --scale-down-unready-time=20m0s --new-pod-scale-up-delay=0s \
    --max-node-provision-time=15m0s --cordon-node-before-terminating=true --logtostderr=true \
    --stderrthreshold=info --v=4";
const CLUSTER_RIGHTS: &str = "
    core nodes get,list,watch,update
    core namespaces,pods,services,replicationcontrollers get,list,watch
    core persistentvolumes,persistentvolumeclaims get,list,watch
    core pods/eviction create
    core pods/status update
    core events,endpoints create,patch
    core configmaps list,watch
    apps daemonsets,replicasets,statefulsets get,list,watch
    batch jobs,cronjobs get,list,watch
    policy poddisruptionbudgets list,watch
    storage.k8s.io storageclasses,csinodes,csidrivers,csistoragecapacities get,list,watch
    coordination.k8s.io leases create
    coordination.k8s.io leases get,update cluster-autoscaler";
const NAMESPACE_RIGHTS: &str = "
    core configmaps create
    core configmaps get,update,delete cluster-autoscaler-status";
const IAM_ACTIONS: &[&str] = &[
    "DescribeAutoScalingGroups",
    "DescribeAutoScalingInstances",
    "DescribeImages",
    "DescribeInstanceTypes",
    "DescribeLaunchConfigurations",
    "DescribeLaunchTemplateVersions",
    "DescribeScalingActivities",
    "GetInstanceTypesFromInstanceRequirements",
    "SetDesiredCapacity",
    "TerminateInstanceInAutoScalingGroup",
];

/// With the labels that the cloud controller and the EBS driver give it.
fn node(instance: &str) -> Value {
    end_to_end::node(instance).with(json!({"metadata": {"labels": {
        "node.kubernetes.io/instance-type": "m5.xlarge",
        "topology.kubernetes.io/region": "eu-west-1",
        "topology.kubernetes.io/zone": ZONE,
        "topology.ebs.csi.aws.com/zone": ZONE,
    }}}))
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn kops_scales_up_drains_and_removes_with_its_own_arguments_and_roles() {
    let Some(plane) = ControlPlane::start(Parts::Scheduler).await else { return };
    let kubelet = Kubelet::start(&plane).await;
    grant(&plane, "kops", None, CLUSTER_RIGHTS).await;
    grant(&plane, "kops", Some("kube-system"), NAMESPACE_RIGHTS).await;
    let mut account = Account { policy: Some(IAM_ACTIONS), ..Account::default() };
    account.add(GROUP, 1);
    let fake = Fake::start(account).await;
    let live = || fake.with(|account| account.group(GROUP).live());
    let first = live().remove(0);
    kubelet.register(node(&first)).await;
    for (name, cpu) in [("anchor", 1500), ("filler", 2000)] {
        plane.create(objects::pod(name, cpu, 100).with(json!({"spec": {"nodeName": first}}))).await;
    }
    let movable =
        json!({"annotations": {"cluster-autoscaler.kubernetes.io/safe-to-evict": "true"}});
    plane.create(objects::pod("guest", 1000, 100).with(json!({"metadata": movable}))).await;

    // Only the timers are not kOps'.
    let mut daemon = daemon(&plane, &fake.url);
    daemon.without("--kubeconfig").without("--leader-elect");
    daemon.env("KUBECONFIG", plane.kubeconfig_for("kops"));
    daemon.args(ARGS.split_whitespace()).args([format!("--nodes=1:3:{GROUP}")]).start();
    daemon.until("the order", || fake.with(|account| account.group(GROUP).desired == 2)).await;
    fake.with(Account::settle);
    let second = live().remove(1);
    kubelet.register(node(&second)).await;
    daemon.until("the pod to run", || kubelet.running("guest") == 1).await;
    plane.delete(&format!("/api/v1/namespaces/{}/pods/filler", objects::NAMESPACE)).await;

    daemon.until("the removal", || live() == std::slice::from_ref(&first)).await;
    assert_eq!(kubelet.evicted(), ["guest"]);
    assert_eq!(fake.with(|account| account.group(GROUP).desired), 1);
    assert_eq!(daemon.log().matches("list prices are not refreshed").count(), 1);
    assert_eq!(fake.with(|account| account.price_list.calls), 1);
    daemon.finish().await;
}
