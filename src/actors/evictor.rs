//! The evictor: finds nodes that can go, and drains them. It reaches the cluster, not the cloud.

use std::sync::Arc;

use actix::{Handler, Supervised};
use plimsoll_cluster::{Permit, perform};
use plimsoll_decide::View;
use plimsoll_event::{Action, Actor, Decider, Outcome};

use super::{
    Context,
    decider::DeciderRunner,
    dispatch::{Delivered, ViewSender},
    effects::{Effects, Executor},
    supervision::run_tasks,
};

pub(super) struct Evictor {
    context: Context,
    views: ViewSender,
    planner: DeciderRunner,
    drainer: DeciderRunner,
    effects: Effects<DrainExecutor>,
}

impl Evictor {
    pub fn new(
        context: &Context,
        view: &Arc<View>,
        cluster: &kube::Client,
        permit: &Permit,
    ) -> Self {
        let views = ViewSender::new(view.clone());
        let executor = DrainExecutor { cluster: cluster.clone(), permit: permit.clone() };
        Self {
            context: context.clone(),
            planner: DeciderRunner::new(Decider::ScaleDownPlanner, context, &views),
            drainer: DeciderRunner::new(Decider::Drainer, context, &views),
            effects: Effects::new(executor, &context.journal, permit),
            views,
        }
    }
}

impl actix::Actor for Evictor {
    type Context = actix::Context<Self>;

    fn started(&mut self, scope: &mut Self::Context) {
        let tasks = vec![self.planner.task(), self.drainer.task(), self.effects.task()];
        run_tasks(Actor::Evictor, &self.context, scope, tasks);
    }
}

impl Supervised for Evictor {}

impl Handler<Delivered> for Evictor {
    type Result = ();

    fn handle(&mut self, Delivered(view): Delivered, _: &mut Self::Context) {
        self.effects.start_new(view.state());
        self.views.send_replace(view);
    }
}

struct DrainExecutor {
    cluster: kube::Client,
    permit: Permit,
}

impl Executor for DrainExecutor {
    const ACTOR: Actor = Actor::Evictor;

    async fn perform(&self, action: &Action) -> Outcome {
        perform(&self.cluster, action, &self.permit).await
    }
}
