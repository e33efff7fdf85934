//! How a CapacityBuffer, a CapacityQuota or a ProvisioningRequest stands.

use plimsoll_decide::capacity_statuses;
use plimsoll_event::Event;
use plimsoll_model::{CapacityStatus, Kind, ObjectKey, ObjectRef, quantity_of};
use serde_json::json;

use super::{Answer, Finding, Inquiry, STORY_MAX, warnings};
use crate::{Subject, search::Search};

impl Inquiry<'_> {
    pub(super) fn capacity(&self, kind: Kind, key: &ObjectKey) -> Answer {
        let id = &ObjectRef { kind, key: key.clone() };
        let subject = Subject::Capacity(id.clone());
        let tells =
            |event: &Event| !matches!(event, Event::Intent { .. } | Event::ObjectSeen { .. });
        let records =
            Search::about(self.history, &subject, |r| tells(&r.event) && subject.is_in(r))?
                .newest(self.first..=self.seq, STORY_MAX)?;
        let state = self.state()?;
        let Some(object) = state.cluster.capacity_object(id) else {
            let Some(end) = records.iter().rfind(|r| matches!(r.event, Event::ObjectGone { .. }))
            else {
                return self.unknown(&subject.clone().into());
            };
            let text = format!("{kind} {key} has been gone since {}.", end.at);
            return Ok((vec![Finding::new("gone", text, json!({"at": end.at}))], records));
        };
        // What we would write is newer than what the object shows, and all there is in a dry run.
        let ours = capacity_statuses(&state).into_iter().find(|(other, _)| other == id);
        let status = ours.as_ref().map_or(&object.status, |(_, status)| status);
        let progress = state.work.capacity.requests.get(key);
        let progress = progress.filter(|_| kind == Kind::ProvisioningRequest);
        let standing = match progress {
            Some(progress) => progress.stage.to_string(),
            None if ours.is_some() => standing(status),
            None => "is left alone: it has ended, is another controller's, or is yet to be judged"
                .into(),
        };
        let conditions = status.conditions.iter().map(|condition| {
            let not = if condition.holds { "" } else { "not " };
            format!("{not}{}: {}", condition.name, condition.message)
        });
        let data = json!({"spec": object.spec, "status": status, "progress": progress});
        let plans = records.iter().rev().filter(|r| matches!(r.event, Event::Planned { .. }));
        let finding = Finding::new("capacity", format!("{kind} {key} {standing}."), data)
            .details(conditions.collect())
            .related(plans.map(|plan| Subject::Record(plan.seq)));
        Ok(([finding].into_iter().chain(warnings(&state)).collect(), records))
    }
}

fn standing(status: &CapacityStatus) -> String {
    if let Some(used) = &status.used {
        let used =
            used.iter().map(|(name, &amount)| format!("{} {name}", quantity_of(name, amount)));
        format!("counts {}", used.collect::<Vec<_>>().join(", "))
    } else if let Some(replicas) = status.buffer.as_ref().and_then(|buffer| buffer.replicas) {
        format!("asks for {}", crate::phrase::count(replicas, "chunk"))
    } else {
        "has these conditions".into()
    }
}
