//! A state that facts are fed to by hand.

use std::sync::Arc;

use plimsoll_event::{Actor, Event};
use plimsoll_model::{Node, Pod};
use plimsoll_state::{Input, State};

#[derive(Default)]
pub struct Bench {
    pub state: State,
}

impl Bench {
    pub fn tell(&mut self, event: Event) {
        let now = self.state.now;
        self.state.accept(Input::Events(Actor::PodWatcher, vec![event]), now);
    }

    pub fn see_node(&mut self, node: Node) {
        self.tell(Event::NodeSeen { node: node.into() });
    }

    pub fn see_pod(&mut self, pod: Pod) -> Arc<Pod> {
        let pod = Arc::new(pod);
        self.tell(Event::PodSeen { pod: pod.clone() });
        pod
    }
}
