//! Notices of preemption.
//!
//! Only a VM itself is warned. From outside it shows as an instance that has halted, and an
//! operation in its zone tells that from a repair or an upgrade.

use std::collections::BTreeMap;

use http::Method;
use jiff::{SignedDuration, Timestamp};
use plimsoll_model::{MachineId, Notice, NoticeKind};
use serde::Deserialize;

use super::{Google, api::List, mig::Zone};
use crate::{Notices, support::CallError};

/// An older preemption is of an earlier life of the instance.
const RECENT: SignedDuration = SignedDuration::from_mins(5);

/// A spot instance that has stopped running.
#[derive(Clone, Debug)]
pub struct Halt {
    pub zone: Zone,
    pub link: String,
    /// Its notice is in the journal.
    pub is_told: bool,
}

pub type Halts = BTreeMap<MachineId, Halt>;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Operation {
    insert_time: Timestamp,
}

impl Google {
    pub(super) fn note_halts(&self, mut halts: Halts) {
        self.halts.send_modify(|known| {
            for (machine, halt) in &mut halts {
                halt.is_told = known.get(machine).is_some_and(|before| before.is_told);
            }
            *known = halts;
        });
    }

    pub(super) fn note_told(&self, receipts: &[String]) {
        self.halts.send_modify(|known| {
            known.values_mut().for_each(|halt| halt.is_told |= receipts.contains(&halt.link));
        });
    }

    pub(super) async fn await_preemptions(&self) -> Notices {
        let mut looks = self.halts.subscribe();
        loop {
            let halts = looks.borrow_and_update().clone();
            let mut batch = Notices::default();
            for (machine, halt) in halts.into_iter().filter(|(_, halt)| !halt.is_told) {
                match self.preempted.get(&halt.link, self.was_preempted(&halt)).await {
                    Ok(true) => {
                        batch.notices.push(Notice { machine, kind: NoticeKind::Interruption });
                        batch.receipts.push(halt.link);
                    }
                    Ok(false) => {}
                    Err(error) => {
                        if matches!(error, CallError::Denied(_)) {
                            self.warnings.once(
                                "without compute.zoneOperations.list, preemptions go unnoticed",
                            );
                        }
                        tracing::debug!(%error, "cannot tell whether an instance was preempted");
                        break;
                    }
                }
            }
            if !batch.notices.is_empty() {
                return batch;
            }
            // The sender is our own, so this ends only with a look.
            let _ = looks.changed().await;
        }
    }

    async fn was_preempted(&self, halt: &Halt) -> Result<bool, CallError> {
        let mut url = halt.zone.url(&self.api, &["operations"]);
        let filter = format!(
            r#"(operationType = "compute.instances.preempted") (targetLink = {:?})"#,
            halt.link
        );
        url.query_pairs_mut().append_pair("filter", &filter);
        let operations = self.api.list::<List<Operation>>(Method::GET, &url).await?;
        Ok(operations.iter().any(|one| Timestamp::now().duration_since(one.insert_time) < RECENT))
    }
}
