//! Orders the outcomes of cloud writes against looks at the cloud.
//!
//! A look that began before a write ended would, after its outcome, seem to undo the write.

use std::{collections::BTreeSet, sync::Arc};

use plimsoll_event::Action;
use plimsoll_model::GroupId;
use tokio::sync::{Mutex, MutexGuard, Notify};

#[derive(Clone, Default)]
pub(super) struct Writes {
    /// Locked while an outcome or a look is put in the journal's queue.
    written: Arc<Mutex<Written>>,
    concluded: Arc<Notify>,
}

/// What has been written since the last look began.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Written {
    /// These may have changed.
    pub changed: BTreeSet<GroupId>,
    /// These refused a write, and so may not be as we think.
    pub refused: BTreeSet<GroupId>,
    /// A group may have come or gone.
    pub is_reshaped: bool,
}

impl Writes {
    /// Journals an outcome, and asks for a poll.
    pub async fn conclude<T>(
        &self,
        action: &Action,
        changed: bool,
        journalled: impl Future<Output = T>,
    ) -> T {
        let mut written = self.written.lock().await;
        match action {
            Action::CreateGroup { .. } | Action::DeleteGroup { .. } => {
                written.is_reshaped |= changed
            }
            _ if changed => written.changed.extend(action.group().cloned()),
            _ => written.refused.extend(action.group().cloned()),
        }
        self.concluded.notify_one();
        journalled.await
    }

    pub async fn concluded(&self) {
        self.concluded.notified().await;
    }

    pub async fn begin_look(&self) -> Written {
        std::mem::take(&mut *self.written.lock().await)
    }

    /// Hold it until the look is in the journal's queue.
    pub async fn since_look(&self) -> MutexGuard<'_, Written> {
        self.written.lock().await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_write_voids_the_look_at_its_own_group_alone() {
        let writes = Writes::default();
        let grow = |group: &str| Action::Grow { group: group.into(), from: 0, to: 1 };
        writes.conclude(&grow("before"), true, async {}).await;
        assert_eq!(writes.begin_look().await.changed, ["before".into()].into());
        writes.conclude(&grow("refused"), false, async {}).await;
        writes.conclude(&grow("during"), true, async {}).await;
        let (changed, refused) = (["during".into()].into(), ["refused".into()].into());
        assert_eq!(*writes.since_look().await, Written { changed, refused, is_reshaped: false });
    }
}
