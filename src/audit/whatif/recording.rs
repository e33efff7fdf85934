//! Separates what the world did from what the autoscaler did about it.

use std::{collections::BTreeMap, sync::Arc};

use plimsoll_config::{Prices, Settings};
use plimsoll_decide::price_basis;
use plimsoll_event::{Event, Record};
use plimsoll_model::*;
use plimsoll_sim::{SimGroup, Supply, Workload};
use plimsoll_state::State;

use super::{machines::Machines, workloads::Workloads};
use crate::{
    Result,
    meter::{Meter, Totals},
    phrase,
};

/// One thing that the world does.
pub(super) enum Step {
    Configure(Arc<Settings>),
    Define(Arc<Group>),
    Supply(GroupId, Supply),
    Catalog(Arc<[Offering]>),
    Put(ObjectRef, Arc<Object>),
    Budget(ObjectKey, Selector),
    /// A workload, by its index, appears.
    Add(usize),
    /// It gains a pod, which at the start is on a node already.
    Arrive(usize, Option<NodeName>),
    /// It loses the pod that has this many older siblings.
    Leave(usize, usize),
}

pub(super) type Script = Vec<(Timestamp, Step)>;

pub(super) struct Recording {
    pub start: State,
    pub end: Timestamp,
    pub totals: Totals,
    pub prices: Prices,
    pub groups: BTreeMap<GroupId, SimGroup>,
    pub workloads: Vec<Workload>,
    /// The most disruptions that each budget was seen to allow.
    pub allowances: BTreeMap<ObjectKey, u32>,
    /// In order of time.
    pub script: Script,
    pub notes: Vec<String>,
}

impl Recording {
    pub fn of(start: State, records: impl Iterator<Item = Result<Record>>) -> Result<Self> {
        let mut machines = Machines::new(&start);
        let mut workloads = Workloads::new(&start);
        let mut script = Script::new();
        let mut allowances = BTreeMap::new();
        let mut object = |id: &ObjectRef, object: &Arc<Object>| match &**object {
            Object::Namespace(_) | Object::Priorities(_) => {
                Some(Step::Put(id.clone(), object.clone()))
            }
            Object::Budget(budget) => {
                let known = allowances.get(&id.key).copied();
                allowances.insert(id.key.clone(), budget.allowed.max(known.unwrap_or(0)));
                known.is_none().then(|| Step::Budget(id.key.clone(), budget.selector.clone()))
            }
            _ => None,
        };
        let standing = start.cluster.objects.iter().filter_map(|(id, e)| object(id, &e.object));
        script.extend(standing.map(|step| (start.now, step)));

        let mut meter = Meter::new(start.clone());
        for record in records {
            let record = record?;
            let step = match &record.event {
                Event::Configured { settings, .. } => Some(Step::Configure(settings.clone())),
                Event::GroupSeen { group } => Some(Step::Define(group.clone())),
                Event::CatalogSeen { catalog } => Some(Step::Catalog(catalog.clone())),
                Event::ObjectSeen { id, object: seen } => object(id, seen),
                _ => None,
            };
            script.extend(step.map(|step| (record.at, step)));
            workloads.before(&meter.state, &record);
            machines.before(&meter.state, &record);
            meter.apply(&record);
            machines.after(&meter.state, &record);
        }

        let mut notes = Vec::new();
        let mut whole = Script::new();
        let workloads = workloads.finish(&mut whole, &mut notes);
        let groups = machines.finish(&meter.state, &mut whole, &mut notes);
        let bases = meter.state.cloud.groups.values().map(|group| price_basis(&meter.state, group));
        notes.extend(phrase::caveat(bases.max().unwrap_or_default()).map(String::from));
        let left_out = phrase::unsimulated(&start).or(phrase::unsimulated(&meter.state));
        notes.extend(left_out.map(String::from));
        whole.append(&mut script);
        whole.sort_by_key(|(at, _)| *at);
        let end = meter.state.now;
        let prices = meter.state.settings.prices.clone();
        let totals = meter.totals;
        Ok(Self { start, end, totals, prices, groups, workloads, allowances, script: whole, notes })
    }
}
