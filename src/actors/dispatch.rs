//! Puts each delivery of the bus into the actors' mailboxes.

use std::sync::Arc;

use actix::{Handler, Message, Recipient, Supervised, Supervisor};
use futures::{StreamExt, future::join_all};
use plimsoll_bus::{Deliveries, Source};
use plimsoll_decide::View;
use plimsoll_model::Seq;
use plimsoll_telemetry::Telemetry;
use strum::IntoEnumIterator;
use tokio::sync::watch;

/// The state after a commit. All actors get the same view, and so share one cluster status.
pub(super) struct Delivered(pub Arc<View>);

impl Message for Delivered {
    type Result = ();
}

/// How an actor shows the newest delivery to its own tasks. A busy task skips those in between.
pub(super) type ViewSender = watch::Sender<Arc<View>>;
pub(super) type ViewReceiver = watch::Receiver<Arc<View>>;

pub(super) struct Dispatcher {
    deliveries: Deliveries,
    telemetry: Telemetry,
    mailboxes: Vec<Recipient<Delivered>>,
    delivered: watch::Sender<Seq>,
}

impl Dispatcher {
    pub fn new(deliveries: Deliveries, telemetry: Telemetry) -> Self {
        for source in Source::iter() {
            telemetry.delivered(source.into(), 0);
        }
        Self { deliveries, telemetry, mailboxes: Vec::new(), delivered: watch::Sender::new(0) }
    }

    /// The last record that has been delivered.
    pub fn delivered(&self) -> watch::Receiver<Seq> {
        self.delivered.subscribe()
    }

    /// Starts an actor under a supervisor, and sends it each delivery from now on.
    pub fn supervise<A>(&mut self, actor: A)
    where
        A: Supervised<Context = actix::Context<A>> + Handler<Delivered>,
    {
        self.mailboxes.push(Supervisor::start(|_| actor).recipient());
    }

    /// `None` once the journal has closed.
    pub async fn next_view(&mut self) -> Option<Arc<View>> {
        let delivery = self.deliveries.next().await?;
        self.telemetry.delivered(delivery.source.into(), delivery.records);
        self.delivered.send_replace(delivery.state.seq);
        Some(Arc::new(View::new(delivery.state)))
    }

    /// A mailbox holds one delivery at most. No handler waits or plans, so none holds up another.
    pub async fn run(mut self) {
        while let Some(view) = self.next_view().await {
            let send = |mailbox: &Recipient<_>| mailbox.send(Delivered(view.clone()));
            join_all(self.mailboxes.iter().map(send)).await;
        }
    }
}
