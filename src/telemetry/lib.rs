//! Logs, metrics, traces and Kubernetes Events. All are derived from the journal's records.

mod actors;
mod counters;
mod gauges;
mod logs;
mod money;
mod otlp;
mod report;
mod traces;

use std::{sync::Arc, time::Duration};

use actors::ActorCounters;
use counters::{Counters, Timings};
use gauges::Readings;
pub use logs::init_logs;
use opentelemetry::{metrics::MeterProvider, trace::TracerProvider};
use opentelemetry_sdk::{metrics::SdkMeterProvider, trace::SdkTracerProvider};
use parking_lot::Mutex;
use plimsoll_config::Runtime;
use plimsoll_event::{Actor, Decider, Record};
use plimsoll_model::Seq;
use plimsoll_state::State;
pub use report::Reporter;
use traces::Traces;

const FLUSH_TIME: Duration = Duration::from_secs(2);

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct TelemetryError(String);

#[derive(Clone)]
pub struct Telemetry(Arc<Inner>);

struct Inner {
    registry: prometheus::Registry,
    meters: SdkMeterProvider,
    readings: Arc<Mutex<Readings>>,
    counters: Mutex<Counters>,
    timings: Timings,
    actors: ActorCounters,
    tracing: Option<(SdkTracerProvider, Mutex<Traces>)>,
}

impl Telemetry {
    /// Exports over OTLP too if the `OTEL_*` variables name an endpoint. Needs a Tokio runtime.
    pub fn start(runtime: &Runtime) -> Result<Self, TelemetryError> {
        let registry = prometheus::Registry::new();
        // The names are Cluster Autoscaler's to the letter, so nothing may be added to them.
        let scraped = opentelemetry_prometheus::exporter()
            .with_registry(registry.clone())
            .without_counter_suffixes()
            .without_units()
            .without_target_info()
            .scope_info_enabled(false)
            .build()
            .map_err(|error| TelemetryError(format!("cannot set up metrics: {error}")))?;
        let resource = otlp::resource(runtime);
        let mut meters =
            SdkMeterProvider::builder().with_resource(resource.clone()).with_reader(scraped);
        if let Some(exporter) = otlp::metric_exporter()? {
            meters = meters.with_periodic_exporter(exporter);
        }
        let tracing = otlp::span_exporter()?.map(|exporter| {
            let provider = SdkTracerProvider::builder().with_resource(resource);
            let provider = provider.with_batch_exporter(exporter).build();
            let traces = Traces::new(provider.tracer("plimsoll"));
            (provider, Mutex::new(traces))
        });
        let meters = meters.build();
        let meter = meters.meter("plimsoll");
        Ok(Self(Arc::new(Inner {
            registry,
            readings: gauges::register(&meter, runtime.emit_per_nodegroup_metrics),
            counters: Mutex::new(Counters::new(&meter)),
            timings: Timings::new(&meter),
            actors: ActorCounters::new(&meter),
            meters,
            tracing,
        })))
    }

    /// Takes each new batch of records once, with the state that it led to.
    pub fn observe(&self, records: &[Record], state: &State) {
        let before = std::mem::replace(&mut self.0.readings.lock().state, Arc::new(state.clone()));
        let mut counters = self.0.counters.lock();
        for record in records {
            logs::log(record);
            counters.count(record, &before, state);
        }
        if let Some((_, traces)) = &self.0.tracing {
            traces.lock().observe(records, state);
        }
    }

    /// The W3C trace context of a recent record that is part of a scale-up.
    pub fn traceparent(&self, seq: Seq) -> Option<String> {
        self.0.tracing.as_ref()?.1.lock().traceparent(seq)
    }

    /// In Prometheus' text format. It looks at every node, so it is no work for an async thread.
    pub fn metrics(&self) -> String {
        let families = self.0.registry.gather();
        prometheus::TextEncoder::new().encode_to_string(&families).unwrap_or_default()
    }

    pub fn set_leader(&self, leader: bool) {
        self.0.readings.lock().leader = leader;
    }

    pub fn set_journal_bytes(&self, bytes: u64) {
        self.0.readings.lock().journal_bytes = bytes;
    }

    pub fn set_bus_lag(&self, records: u64) {
        self.0.readings.lock().bus_lag = records;
    }

    /// What a dry run would have saved a month.
    pub fn set_shadow_saving(&self, monthly: Option<f64>) {
        self.0.readings.lock().shadow_saving = monthly;
    }

    /// A decider took a look, which took this long.
    pub fn decided(&self, decider: Decider, took: Duration) {
        self.0.readings.lock().note_activity(decider);
        self.0.timings.decided(decider, took);
    }

    /// The journal committed a batch, which took this long.
    pub fn committed(&self, took: Duration) {
        self.0.timings.committed(took);
    }

    /// The bus delivered this many records to the actors.
    pub fn delivered(&self, source: &'static str, records: u64) {
        self.0.actors.delivered(source, records);
    }

    /// An actor failed, and is being restarted.
    pub fn restarted(&self, actor: Actor) {
        self.0.actors.restarted(actor);
    }

    /// Sends what is still buffered, but does not wait long for a dead collector.
    pub async fn shutdown(&self) {
        let traces = self.0.clone();
        let metrics = self.0.clone();
        let flushed = futures::future::join(
            detached(move || {
                if let Some((provider, traces)) = &traces.tracing {
                    traces.lock().abandon();
                    let _ = provider.shutdown();
                }
            }),
            detached(move || drop(metrics.meters.shutdown())),
        );
        let _ = tokio::time::timeout(FLUSH_TIME, flushed).await;
    }
}

/// On a thread of its own, because a runtime that is stopping waits for its blocking tasks.
async fn detached(work: impl FnOnce() + Send + 'static) {
    let (done, finished) = tokio::sync::oneshot::channel();
    let _ = std::thread::Builder::new().spawn(move || {
        work();
        done.send(())
    });
    let _ = finished.await;
}
