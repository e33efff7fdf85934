//! The binary in Cluster Autoscaler's place on each platform: with the arguments and variables that
//! the platform passes, and no right that its role lacks.

use serde_json::json;
use testbed::{
    Daemon, With, grant,
    objects::{name, pod, text},
    until,
};

use crate::{
    fake::{CLUSTER, Driver, Fake, Group},
    machine_api::*,
    support::Cluster,
};

const MACHINE_API: &str = "openshift-machine-api";

/// What all of the roles allow in the cluster that is scaled, of the kinds that still exist.
const SHARED_RIGHTS: &str = "
    core nodes get,list,watch,update
    core pods,services,replicationcontrollers,persistentvolumes,persistentvolumeclaims get,list,watch
    core pods/eviction create
    core events create,patch
    core configmaps create
    core configmaps get,update,delete cluster-autoscaler-status
    apps daemonsets,replicasets,statefulsets get,list,watch
    batch jobs get,list,watch
    policy poddisruptionbudgets list,watch
    storage.k8s.io storageclasses,csinodes get,list,watch
    coordination.k8s.io leases create
    coordination.k8s.io leases get,update cluster-autoscaler";
const DEPLOYMENT_RIGHTS: &str = "cluster.x-k8s.io \
    machinedeployments,machinedeployments/scale,machinesets,machines get,list,watch,update";
const POOL_RIGHTS: &str = "cluster.x-k8s.io machinepools,machinepools/scale get,list,watch,update";
const OPERATOR_ARGS: &str = "--logtostderr --record-duplicated-events --v=1 \
    --namespace=openshift-machine-api --leader-elect-lease-duration=137s \
    --leader-elect-renew-deadline=107s --leader-elect-retry-period=26s";
const CHART_ARGS: &str = "--cloud-provider=clusterapi --logtostderr=true --stderrthreshold=info \
    --v=4 --namespace=kube-system --node-group-auto-discovery=clusterapi:clusterName=demo";

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn each_platform_scales_up_drains_and_removes_with_its_own_arguments_and_role() {
    let Some(mut cluster) = Cluster::start().await else { return };
    tokio::join!(install_openshift(&cluster.plane), install_cluster_api(&cluster.plane));
    Box::pin(openshifts_operator(&mut cluster)).await;
    Box::pin(upstreams_chart(&mut cluster)).await;
    Box::pin(magnum_cluster_api(&mut cluster)).await;
    Box::pin(capi_helm_charts(&mut cluster)).await;
    Box::pin(magnums_heat_template(&mut cluster)).await;
}

async fn openshifts_operator(cluster: &mut Cluster) {
    let rights = format!(
        "{SHARED_RIGHTS}
         core namespaces get,list,watch
         storage.k8s.io csidrivers get,list,watch
         machine.openshift.io machinesets,machinesets/scale,machines get,list,watch,update"
    );
    grant(&cluster.plane, "openshift", None, &rights).await;

    let args = format!("{OPERATOR_ARGS} --cloud-provider=clusterapi");
    new_daemon(cluster, "openshift", &args).env("CAPI_GROUP", "machine.openshift.io");
    let site = Site::start_in(&cluster.plane, OPENSHIFT, MACHINE_API.into()).await;
    scale_machines(cluster, site, "older-operator").await;

    let args = format!(
        "{OPERATOR_ARGS} --cloud-provider=openshift --max-bulk-soft-taint-count=0 \
         --node-group-auto-discovery=clusterapi:namespace=openshift-cluster-api"
    );
    new_daemon(cluster, "openshift", &args);
    let site = Site::start_in(&cluster.plane, OPENSHIFT, MACHINE_API.into()).await;
    scale_machines(cluster, site, "newer-operator").await;
}

/// In its default mode, with everything in one cluster.
async fn upstreams_chart(cluster: &mut Cluster) {
    let rights = format!(
        "{SHARED_RIGHTS}
         {DEPLOYMENT_RIGHTS}
         {POOL_RIGHTS}
         core namespaces get,list,watch
         core configmaps list,watch
         storage.k8s.io csidrivers,csistoragecapacities get,list,watch"
    );
    grant(&cluster.plane, "chart", None, &rights).await;
    new_daemon(cluster, "chart", CHART_ARGS);
    scale_machines(cluster, Site::start(&cluster.plane, CLUSTER_API_2).await, "chart").await;
}

/// It runs in the management cluster, and has an administrator's kubeconfig for the other.
async fn magnum_cluster_api(cluster: &mut Cluster) {
    let rights = format!("{DEPLOYMENT_RIGHTS}\n{POOL_RIGHTS}");
    grant(&cluster.plane, "driver", None, &rights).await;
    let args = format!(
        "{CHART_ARGS} --enforce-node-group-min-size=true --clusterapi-cloud-config-authoritative \
         --kubeconfig={}",
        cluster.plane.kubeconfig().display()
    );
    new_daemon(cluster, "driver", &args);
    scale_machines(cluster, Site::start(&cluster.plane, CLUSTER_API_2).await, "driver").await;
}

/// The same, with a role in one namespace that leaves MachinePools out.
async fn capi_helm_charts(cluster: &mut Cluster) {
    let site = Site::start(&cluster.plane, CLUSTER_API_2).await;
    let namespace = &site.controller.namespace;
    grant(&cluster.plane, "helm", Some(namespace), DEPLOYMENT_RIGHTS).await;
    let args = format!(
        "--cloud-provider=clusterapi --kubeconfig={} --clusterapi-cloud-config-authoritative \
         --node-group-auto-discovery=clusterapi:namespace={namespace},clusterName=demo",
        cluster.plane.kubeconfig().display()
    );
    new_daemon(cluster, "helm", &args);
    scale_machines(cluster, site, "helm").await;
}

async fn magnums_heat_template(cluster: &mut Cluster) {
    grant(&cluster.plane, "heat", None, &format!("{SHARED_RIGHTS}\ncore nodes patch")).await;
    let mut fake = Fake::start(Driver::Heat, [Group::new("default-worker", 1, 3, 1)]).await;
    fake.run(&cluster.kubelet).await;
    let args = format!(
        "--alsologtostderr --cloud-provider=magnum --cluster-name={CLUSTER} --cloud-config={} \
         --nodes=1:3:default-worker --scale-down-delay-after-failure=3m",
        fake.cloud_config().display()
    );
    new_daemon(cluster, "heat", &args);
    scale_up_drain_and_remove(cluster, "heat").await;
}

/// Only the timers are not the platform's. `KUBECONFIG` stands in for the pod's service account.
fn new_daemon<'a>(cluster: &'a mut Cluster, account: &str, args: &str) -> &'a mut Daemon {
    eprintln!("as {account}: {args}");
    cluster.daemon = Cluster::daemon(&cluster.plane);
    let daemon = cluster.daemon.without("--kubeconfig").without("--leader-elect");
    daemon.env("KUBECONFIG", cluster.plane.kubeconfig_for(account));
    daemon.args(args.split_whitespace());
    daemon.args(["--scale-down-unneeded-time=0s", "--unremovable-node-recheck-timeout=0s"])
}

async fn scale_machines(cluster: &mut Cluster, mut site: Site, group: &str) {
    site.add_group(group, 1, json!({})).await;
    site.run(&cluster.kubelet);
    scale_up_drain_and_remove(cluster, group).await;
    site.clear().await;
    cluster.complete(&format!("{group}-anchor")).await;
    cluster.kubelet.power_off(name(&cluster.kubelet.nodes()[0])).await;
    until("the last node to go", || cluster.kubelet.nodes().is_empty()).await;
}

/// The group has one node of 4 cores, before and after.
async fn scale_up_drain_and_remove(cluster: &mut Cluster, prefix: &str) {
    let [anchor, filler, guest] = ["anchor", "filler", "guest"].map(|it| format!("{prefix}-{it}"));
    let first = testbed::until_some("the first node", || cluster.kubelet.nodes().pop()).await;
    let on_it = json!({"spec": {"nodeName": name(&first)}});
    cluster.plane.create(pod(&anchor, 1500, 100).with(on_it.clone())).await;
    cluster.plane.create(pod(&filler, 2000, 100).with(on_it)).await;
    let movable = annotated(json!({"cluster-autoscaler.kubernetes.io/safe-to-evict": "true"}));
    cluster.plane.create(pod(&guest, 1000, 100).with(movable)).await;
    cluster.daemon.start().until("a new node", || cluster.kubelet.running(&guest) == 1).await;

    let second = text(&cluster.kubelet.pods(&guest)[0]["spec"]["nodeName"]).to_owned();
    cluster.complete(&filler).await;
    cluster.daemon.until("its removal", || cluster.kubelet.node(&second).is_none()).await;
    assert!(cluster.kubelet.evicted().contains(&guest));
    assert_eq!(cluster.kubelet.running(&anchor), 1);
    cluster.kubelet.assert_no_harm();
    assert!(cluster.daemon.terminate().await.success());
}
