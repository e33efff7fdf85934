//! The metrics of the actors themselves, which no record of the journal shows.

use opentelemetry::{
    KeyValue,
    metrics::{Counter, Meter},
};
use plimsoll_event::Actor;
use strum::IntoEnumIterator;

pub struct ActorCounters {
    deliveries: Counter<u64>,
    restarts: Counter<u64>,
}

impl ActorCounters {
    pub fn new(meter: &Meter) -> Self {
        let deliveries = meter
            .u64_counter("plimsoll_bus_deliveries_total")
            .with_description("Records delivered to the actors, by the way that they came.")
            .build();
        let restarts = meter
            .u64_counter("plimsoll_actor_restarts_total")
            .with_description("Times that an actor failed and was restarted.")
            .build();
        // Without a zero before it, `increase()` would miss an actor's first restart.
        for actor in Actor::iter().filter(|&actor| actor != Actor::Daemon) {
            restarts.add(0, &[actor_label(actor)]);
        }
        Self { deliveries, restarts }
    }

    pub fn delivered(&self, source: &'static str, records: u64) {
        self.deliveries.add(records, &[KeyValue::new("source", source)]);
    }

    pub fn restarted(&self, actor: Actor) {
        self.restarts.add(1, &[actor_label(actor)]);
    }
}

fn actor_label(actor: Actor) -> KeyValue {
    KeyValue::new("actor", <&str>::from(actor))
}
