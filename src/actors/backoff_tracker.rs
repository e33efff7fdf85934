//! The backoff tracker: turns failures into backoffs. It reaches neither cluster nor cloud.

use std::sync::Arc;

use actix::{Handler, Supervised};
use plimsoll_decide::View;
use plimsoll_event::{Actor, Decider};

use super::{
    Context,
    decider::DeciderRunner,
    dispatch::{Delivered, ViewSender},
    supervision::run_tasks,
};

pub(super) struct BackoffTracker {
    context: Context,
    views: ViewSender,
    decider: DeciderRunner,
}

impl BackoffTracker {
    pub fn new(context: &Context, view: &Arc<View>) -> Self {
        let views = ViewSender::new(view.clone());
        let decider = DeciderRunner::new(Decider::Backoff, context, &views);
        Self { context: context.clone(), views, decider }
    }
}

impl actix::Actor for BackoffTracker {
    type Context = actix::Context<Self>;

    fn started(&mut self, scope: &mut Self::Context) {
        run_tasks(Actor::BackoffTracker, &self.context, scope, vec![self.decider.task()]);
    }
}

impl Supervised for BackoffTracker {}

impl Handler<Delivered> for BackoffTracker {
    type Result = ();

    fn handle(&mut self, Delivered(view): Delivered, _: &mut Self::Context) {
        self.views.send_replace(view);
    }
}
