//! The binary, with a real OTLP receiver and a real NATS server listening.

use std::sync::{Arc, Mutex};

use futures::StreamExt;
use opentelemetry_proto::tonic::{
    collector::{
        metrics::v1::{metrics_service_server::*, *},
        trace::v1::{trace_service_server::*, *},
    },
    trace::v1::Span,
};
use serde_json::Value;
use testbed::{Group, Nats, Parts, Pki, World, objects, until_async};
use tokio::net::TcpListener;
use tonic::{
    Request, Response, Status,
    transport::{Identity, Server, ServerTlsConfig, server::TcpIncoming},
};

use crate::{
    PATIENCE,
    report::{events, status},
};

#[derive(Clone, Default)]
struct Receiver {
    spans: Arc<Mutex<Vec<Span>>>,
    metrics: Arc<Mutex<Vec<String>>>,
}

#[tonic::async_trait]
impl TraceService for Receiver {
    async fn export(
        &self,
        request: Request<ExportTraceServiceRequest>,
    ) -> Result<Response<ExportTraceServiceResponse>, Status> {
        request.metadata().get("x-tenant").ok_or(Status::unauthenticated("no header"))?;
        let scopes =
            request.into_inner().resource_spans.into_iter().flat_map(|all| all.scope_spans);
        self.spans.lock().unwrap().extend(scopes.flat_map(|scope| scope.spans));
        Ok(Response::new(Default::default()))
    }
}

#[tonic::async_trait]
impl MetricsService for Receiver {
    async fn export(
        &self,
        request: Request<ExportMetricsServiceRequest>,
    ) -> Result<Response<ExportMetricsServiceResponse>, Status> {
        let scopes =
            request.into_inner().resource_metrics.into_iter().flat_map(|all| all.scope_metrics);
        self.metrics
            .lock()
            .unwrap()
            .extend(scopes.flat_map(|scope| scope.metrics).map(|metric| metric.name));
        Ok(Response::new(Default::default()))
    }
}

impl Receiver {
    /// Returns its URL too.
    async fn start(pki: &Pki) -> (Self, String) {
        let (receiver, listener) =
            (Self::default(), TcpListener::bind("127.0.0.1:0").await.unwrap());
        let url = format!("https://{}", listener.local_addr().unwrap());
        let read = |path| std::fs::read(path).unwrap();
        let identity = Identity::from_pem(read(pki.server_cert()), read(pki.server_key()));
        let server =
            (Server::builder().tls_config(ServerTlsConfig::new().identity(identity)).unwrap())
                .add_service(TraceServiceServer::new(receiver.clone()))
                .add_service(MetricsServiceServer::new(receiver.clone()));
        tokio::spawn(server.serve_with_incoming(TcpIncoming::from(listener)));
        (receiver, url)
    }

    fn span(&self, name: &str) -> Option<Span> {
        self.spans.lock().unwrap().iter().find(|span| span.name == name).cloned()
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_scale_up_and_down_shows_in_traces_metrics_events_and_logs() {
    let Some(nats) = Nats::start().await else { return };
    let Some(mut world) = World::start(Parts::ApiServer, env!("CARGO_BIN_EXE_plimsoll")).await
    else {
        return;
    };
    let pki = Pki::new();
    let (receiver, url) = Receiver::start(&pki).await;
    let subscriber = async_nats::connect(nats.url()).await.unwrap();
    let mut plans = subscriber.subscribe("plimsoll.*.estimator.planned").await.unwrap();
    subscriber.flush().await.unwrap();
    world.cloud.offer(Group::new("small", 4, 8, 0.5));
    (world.daemon.hurried())
        .args([
            "--logging-format=json",
            "--emit-per-nodegroup-metrics",
            &format!("--nats-url={}", nats.url()),
        ])
        .env("OTEL_EXPORTER_OTLP_ENDPOINT", url)
        .env("OTEL_EXPORTER_OTLP_CERTIFICATE", pki.ca())
        .env("OTEL_EXPORTER_OTLP_HEADERS", "x-tenant=hunter2")
        .env("OTEL_BSP_SCHEDULE_DELAY", "100")
        .env("OTEL_METRIC_EXPORT_INTERVAL", "1000")
        .start();
    world.plane.create_unschedulable(objects::pod("web", 3000, 64)).await;
    world.running("web", 1).await;

    let trace = one_trace_leads_from_the_pod_to_the_node(&receiver).await;
    let plan = tokio::time::timeout(PATIENCE, plans.next()).await;
    let headers = plan.unwrap().unwrap().headers.unwrap();
    assert!(headers.get("traceparent").unwrap().as_str().starts_with(&format!("00-{trace}-")));
    let exported =
        || receiver.metrics.lock().unwrap().iter().any(|name| name == "plimsoll_cost_per_hour");
    world.daemon.until("metrics over OTLP", exported).await;
    the_scale_up_shows(&world).await;
    the_scale_down_shows(&world).await;
    world.daemon.finish().await;

    let log = world.daemon.log();
    let lines: Vec<Value> =
        log.lines().map(|line| serde_json::from_str(line).expect(line)).collect();
    assert!(lines.iter().any(|line| line["event"] == "planned" && line["seq"].is_u64()));
    assert!(!log.contains("hunter2") && !log.contains("pod_seen"));
    a_dead_collector_holds_nothing_up(&mut world).await;
}

/// Returns the trace's id.
async fn one_trace_leads_from_the_pod_to_the_node(receiver: &Receiver) -> String {
    let root = testbed::until_some("the trace to end", || receiver.span("scale-up")).await;
    let [pending, plan, call, node] =
        ["pending", "plan", "cloud call", "node"].map(|name| receiver.span(name).expect(name));
    for (span, parent) in [(&pending, &root), (&plan, &root), (&call, &root), (&node, &call)] {
        assert_eq!((&span.trace_id, &span.parent_span_id), (&root.trace_id, &parent.span_id));
        assert_eq!(span.status.as_ref().map_or(0, |status| status.code), 0, "{span:?}");
    }
    let times = [
        root.start_time_unix_nano,
        pending.end_time_unix_nano,
        call.start_time_unix_nano,
        node.end_time_unix_nano,
        root.end_time_unix_nano,
    ];
    assert!(times.is_sorted(), "{times:?}");
    for (span, key) in [(&pending, "k8s.pod.name"), (&node, "k8s.node.name")] {
        assert!(span.attributes.iter().any(|attribute| attribute.key == key), "{span:?}");
    }
    root.trace_id.iter().map(|byte| format!("{byte:02x}")).collect()
}

async fn shown(world: &World, metrics: &[(&str, Option<f64>)], reasons: &[&str]) {
    for (series, value) in metrics {
        until_async(&format!("{series} = {value:?}"), async || {
            world.daemon.metric(series).await == *value
        })
        .await;
    }
    for reason in reasons {
        until_async(reason, async || !events(&world.plane, reason).await.is_empty()).await;
    }
}

async fn the_scale_up_shows(world: &World) {
    let metrics = [
        ("cluster_autoscaler_scaled_up_nodes_total", Some(1.0)),
        (r#"cluster_autoscaler_nodes_count{state="ready"}"#, Some(1.0)),
        (r#"cluster_autoscaler_node_group_target_count{node_group="small"}"#, Some(1.0)),
        ("cluster_autoscaler_cluster_cpu_current_cores", Some(4.0)),
        ("cluster_autoscaler_unremovable_nodes_count", Some(1.0)),
        ("cluster_autoscaler_failed_scale_ups_total", Some(0.0)),
        ("plimsoll_cost_per_hour", Some(0.5)),
        ("plimsoll_reaction_seconds_count", Some(1.0)),
        ("plimsoll_pod_wait_seconds_count", Some(1.0)),
        ("plimsoll_leader", Some(1.0)),
    ];
    shown(world, &metrics, &["TriggeredScaleUp", "ScaledUpGroup"]).await;
    let ready = "/nodeGroups/0/health/nodeCounts/registered/ready";
    until_async("the status", async || {
        status(&world.plane).await.pointer(ready) == Some(&1.into())
    })
    .await;
}

async fn the_scale_down_shows(world: &World) {
    world.plane.delete("/api/v1/namespaces/work/pods/web").await;
    let metrics = [
        (r#"cluster_autoscaler_scaled_down_nodes_total{reason="empty"}"#, Some(1.0)),
        ("cluster_autoscaler_unremovable_nodes_count", None),
        ("cluster_autoscaler_old_unregistered_nodes_removed_count", Some(0.0)),
        ("plimsoll_cost_per_hour", Some(0.0)),
    ];
    shown(world, &metrics, &["ScaleDown", "ScaleDownEmpty"]).await;
}

/// It never answers, and the exporter would wait for an hour.
async fn a_dead_collector_holds_nothing_up(world: &mut World) {
    let silent = TcpListener::bind("127.0.0.1:0").await.unwrap();
    (world.daemon)
        .env("OTEL_EXPORTER_OTLP_ENDPOINT", format!("http://{}", silent.local_addr().unwrap()))
        .env("OTEL_EXPORTER_OTLP_TIMEOUT", "3600000")
        .start();
    let _held = tokio::time::timeout(PATIENCE, silent.accept()).await.expect("an export");
    world.plane.create_unschedulable(objects::pod("again", 3000, 64)).await;
    world.running("again", 1).await;
    shown(world, &[("cluster_autoscaler_scaled_up_nodes_total", Some(1.0))], &[]).await;
    world.finish().await;
}
