//! The simulator's cloud. It has no transport, so no call to it can hang or be garbled.

use std::sync::Arc;

use plimsoll::{
    cloud::Provider,
    model::{FailureClass, GroupId, Span},
    sim::{Cloud, Life, SimGroup, SimProvider, Supply},
};

use crate::contract::{self, Fault, Truth, World};

struct Simulated(Arc<SimProvider>);

impl Simulated {
    fn new() -> Self {
        let mut cloud = Cloud::default();
        cloud.add_group(SimGroup::new("w", 0..=5));
        Self(Arc::new(SimProvider::new(cloud)))
    }
}

impl World for Simulated {
    async fn connect(&self) -> Arc<dyn Provider> {
        self.0.clone()
    }

    fn group(&self) -> GroupId {
        "w".into()
    }

    async fn settle(&self) -> Truth {
        self.0.advance(Span::minutes(5));
        self.0.with(|cloud| {
            let running = cloud.machines("w").filter(|machine| machine.life == Life::Running);
            let nodes = running.map(|machine| crate::node(&machine.id)).collect();
            Truth { target: cloud.target("w"), nodes }
        })
    }

    async fn resize(&self, target: u32) {
        self.0.with(|cloud| cloud.resize("w", target));
    }

    async fn fail_launches(&self) -> FailureClass {
        self.0.with(|cloud| cloud.set_supply("w", Supply::Fails(FailureClass::NoCapacity)));
        FailureClass::NoCapacity
    }

    async fn inject(&self, fault: Option<Fault>) {
        let supply = match fault {
            Some(Fault::Throttle) => Supply::Refused(FailureClass::Throttled),
            // To the cloud, a lost reply is a write like any other.
            Some(Fault::LoseReply) | None => Supply::Plenty,
            Some(other) => panic!("the simulated cloud cannot {other:?}"),
        };
        self.0.with(|cloud| cloud.set_supply("w", supply));
    }
}

contract::conformance!(@each Some(Simulated::new());
    a_group_grows_from_zero,
    machines_go_by_name_and_only_once,
    a_stranger_is_never_removed,
    growth_repeated_after_a_lost_reply_buys_once,
    removal_repeated_after_a_lost_reply_removes_once,
    failed_machines_are_classed_and_cleared,
    someone_elses_resize_is_seen_and_not_undone,
    cancelling_spares_machines_that_arrived_meanwhile,
    throttling_is_classed_and_changes_nothing
);
