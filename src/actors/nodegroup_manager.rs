//! The nodegroup manager: grants proposals, and is the only caller of the cloud. It also reaches
//! the cluster, for the pod pinner's holds and bindings, and to write statuses.

use std::{sync::Arc, time::Duration};

use actix::{Handler, Supervised};
use futures::FutureExt;
use plimsoll_cluster::{Permit, perform};
use plimsoll_decide::View;
use plimsoll_event::{Action, Actor, Decider, Outcome};
use plimsoll_model::MachineId;
use plimsoll_provider::{CloudError, Provider, Victim};

use super::{
    Context,
    decider::DeciderRunner,
    dispatch::{Delivered, ViewReceiver, ViewSender},
    effects::{Effects, Executor, Fence, within},
    notices::relay_notices,
    poller::Poller,
    supervision::run_tasks,
    writes::Writes,
};

/// Providers have shorter deadlines of their own; this one holds when they fail to. Creating a
/// group can rightly take ten minutes.
const WRITE_TIMEOUT: Duration = Duration::from_secs(12 * 60);

pub(super) struct NodegroupManager {
    context: Context,
    views: ViewSender,
    provider: Arc<dyn Provider>,
    fence: Fence,
    writes: Writes,
    decider: DeciderRunner,
    effects: Effects<CloudExecutor>,
}

impl NodegroupManager {
    pub fn new(
        context: &Context,
        view: &Arc<View>,
        cluster: &kube::Client,
        permit: &Permit,
        provider: Arc<dyn Provider>,
    ) -> Self {
        let views = ViewSender::new(view.clone());
        let writes = Writes::default();
        let executor = CloudExecutor {
            provider: provider.clone(),
            cluster: cluster.clone(),
            permit: permit.clone(),
            views: views.subscribe(),
            writes: writes.clone(),
        };
        Self {
            context: context.clone(),
            provider,
            fence: Fence::new(&context.journal, permit),
            writes,
            decider: DeciderRunner::new(Decider::Manager, context, &views),
            effects: Effects::new(executor, &context.journal, permit),
            views,
        }
    }
}

impl actix::Actor for NodegroupManager {
    type Context = actix::Context<Self>;

    fn started(&mut self, scope: &mut Self::Context) {
        let Self { context, views, provider, fence, writes, .. } = self;
        let journal = &context.journal;
        let poller =
            Poller::new(provider.clone(), journal.clone(), views.subscribe(), writes.clone());
        let mut tasks = vec![self.decider.task(), self.effects.task(), poller.run().boxed_local()];
        // Taking a notice hides it from the autoscaler that a dry run shadows.
        if !views.borrow().state().settings.dry_run {
            let relay =
                relay_notices(provider.clone(), journal.clone(), views.subscribe(), fence.clone());
            tasks.push(relay.boxed_local());
        }
        run_tasks(Actor::NodegroupManager, context, scope, tasks);
    }
}

impl Supervised for NodegroupManager {}

impl Handler<Delivered> for NodegroupManager {
    type Result = ();

    fn handle(&mut self, Delivered(view): Delivered, _: &mut Self::Context) {
        self.effects.start_new(view.state());
        self.views.send_replace(view);
    }
}

struct CloudExecutor {
    provider: Arc<dyn Provider>,
    cluster: kube::Client,
    permit: Permit,
    views: ViewReceiver,
    writes: Writes,
}

impl CloudExecutor {
    fn victim(&self, machine: &MachineId) -> Victim {
        let node = self.views.borrow().state().node_of(machine).map(|entry| entry.node.clone());
        Victim { machine: machine.clone(), node }
    }
}

impl Executor for CloudExecutor {
    const ACTOR: Actor = Actor::NodegroupManager;

    async fn perform(&self, action: &Action) -> Outcome {
        let provider = &self.provider;
        let victims: Vec<Victim>;
        let call = match action {
            Action::Grow { group, from, to } => provider.grow(group, *from, *to),
            Action::Cancel { group, from, to } => provider.cancel(group, *from, *to),
            Action::Remove { group, machines } => {
                victims = machines.iter().map(|machine| self.victim(machine)).collect();
                provider.remove(group, &victims)
            }
            Action::CreateGroup { spec } => provider.create_group(spec),
            Action::DeleteGroup { group } => provider.delete_group(group),
            _ => return perform(&self.cluster, action, &self.permit).await,
        };
        match within(WRITE_TIMEOUT, call).await {
            Ok(()) => Outcome::Done {},
            Err(CloudError::Refused(failure)) => Outcome::Failed { failure },
            Err(CloudError::Conflict(message)) => Outcome::Conflict { message: message.into() },
            Err(CloudError::Unknown(message)) => Outcome::Unknown { message: message.into() },
        }
    }

    fn writes(&self, action: &Action) -> Option<&Writes> {
        action.is_for_cloud().then_some(&self.writes)
    }
}
